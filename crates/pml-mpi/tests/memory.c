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

int main(int argc, char **argv) {
    scenario = argv[argc - 1];
    start(MPI_THREAD_SINGLE);
    if (is("types")) types();
    if (is("collectives")) collectives();
    return MPI_Finalize();
}
