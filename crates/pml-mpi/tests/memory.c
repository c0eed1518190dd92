// What datatypes and collectives add to a rank's peak memory.
#include "scenario.h"

#include <sys/resource.h>

enum { BLOCKS = 1000000, MIB = 1 << 20 };

static long peak(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * 1024;
}

static void *touched(size_t bytes) { return memset(malloc(bytes), 1, bytes); }

// The widest arguments, and blocks that are no runs.
static void types(void) {
    MPI_Count *lengths = touched(BLOCKS * sizeof *lengths), *places = touched(BLOCKS * sizeof *places);
    MPI_Datatype *types = touched(BLOCKS * sizeof *types), spaced, vast, scattered;
    MPI_Type_vector(2, 1, 2, MPI_INT, &spaced);
    for (int i = 0; i < BLOCKS; i++) lengths[i] = 1 + i % 3, places[i] = 64L * i + i % 5, types[i] = i % 2 ? spaced : MPI_DOUBLE;
    long before = peak();
    MPI_Type_vector(1000000000, 1, 2, spaced, &vast);
    MPI_Type_commit(&vast);
    MPI_Type_create_struct_c(BLOCKS, lengths, places, types, &scattered);
    MPI_Type_commit(&scattered);
    CHECK(peak() - before <= 48L * BLOCKS);
}

static void add(void *lower, void *upper, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((long *)upper)[2 * i] += ((long *)lower)[2 * i];
}

// With gaps too, 32 MiB of data need no copy of themselves.
static void collectives(void) {
    enum { COUNT = 4 * MIB };
    long *ours = touched(16L * COUNT), *all = touched(16L * COUNT), before = peak();
    MPI_Datatype spaced;
    MPI_Op op;
    MPI_Type_create_resized(MPI_LONG, 0, 16, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Op_create(add, 1, &op);
    MPI_Gather(ours, COUNT / 2, MPI_LONG, all, COUNT / 2, MPI_LONG, 0, MPI_COMM_WORLD);
    MPI_Gather(ours, COUNT / 2, spaced, all, COUNT / 2, spaced, 0, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, all, COUNT, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(ours, all, COUNT, spaced, op, MPI_COMM_WORLD);
    CHECK(all[2 * COUNT - 2] == 2 * ours[0] && peak() - before < 8 * MIB);
}

static int rows_key;

static void add_columns(void *lower, void *upper, int *count, MPI_Datatype *type) {
    int *rows, has_rows;
    MPI_Type_get_attr(*type, rows_key, &rows, &has_rows);
    CHECK(has_rows);
    for (long row = 0; row < *rows; row++)
        for (int column = 0; column < *count; column++) ((long *)upper)[row * *rows + column] += ((long *)lower)[row * *rows + column];
}

// Each element spans the whole matrix, and its datatype is freed while the operation still asks it for its attribute.
static void columns(void) {
    int rows = 2000;
    long *matrix = touched(8L * rows * rows), first = matrix[0];
    MPI_Datatype column, narrow;
    MPI_Request request;
    MPI_Op op;
    MPI_Type_vector(rows, 1, rows, MPI_LONG, &column);
    MPI_Type_create_resized(column, 0, 8, &narrow);
    MPI_Type_commit(&narrow);
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, &rows_key, NULL);
    MPI_Type_set_attr(narrow, rows_key, &rows);
    MPI_Op_create(add_columns, 1, &op);
    MPI_Iallreduce(MPI_IN_PLACE, matrix, rows, narrow, op, MPI_COMM_WORLD, &request);
    MPI_Type_free(&narrow);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(matrix[0] == 2 * first && matrix[rows * rows - 1] == 2 * first);
}

int main(int argc, char **argv) {
    scenario = argv[argc - 1];
    start(MPI_THREAD_SINGLE);
    if (is("types")) types();
    if (is("collectives")) collectives(), columns();
    return MPI_Finalize();
}
