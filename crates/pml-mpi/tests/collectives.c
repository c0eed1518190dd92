#include <complex.h>
#include <stdbool.h>

#include "transcript.h"

enum { MOST = 8 * 20000 };
static int out[MOST], in[MOST];

static void prepare(int each) {
    for (int i = 0; i < each * size; i++) out[i] = 1000 * rank + i, in[i] = rank - 7 * i;
}

#define TRY(call) (prepare(each), call, say("%s: %x", #call, digest(in, each * size * sizeof *in)))

/* On an intercommunicator, `root` is as this rank must give it. */
static void movements(MPI_Comm comm, int root, int each, bool in_place) {
    const void *ours = in_place ? MPI_IN_PLACE : out, *roots = in_place && rank == root ? MPI_IN_PLACE : out;
    TRY(MPI_Bcast(in, each, MPI_INT, root, comm));
    TRY(MPI_Reduce(roots, in, each, MPI_INT, MPI_SUM, root, comm));
    TRY(MPI_Allreduce_c(ours, in, each, MPI_INT, MPI_MAX, comm));
    TRY(MPI_Gather(roots, each, MPI_INT, in, each, MPI_INT, root, comm));
    TRY(MPI_Scatter(out, each, MPI_INT, roots == out ? in : MPI_IN_PLACE, each, MPI_INT, root, comm));
    TRY(MPI_Allgather(ours, each, MPI_INT, in, each, MPI_INT, comm));
    TRY(MPI_Alltoall(ours, each, MPI_INT, in, each, MPI_INT, comm));
}

static void columns(void) {
    MPI_Datatype column, narrow;
    int each = 3;
    MPI_Type_vector(each, 1, size, MPI_INT, &column);
    MPI_Type_create_resized(column, 0, sizeof(int), &narrow);
    MPI_Type_commit(&narrow);
    TRY(MPI_Bcast(in, 1, narrow, 0, WORLD));
    TRY(MPI_Allgather(out, each, MPI_INT, in, 1, narrow, WORLD));
    TRY(MPI_Alltoall(out, 1, narrow, in, each, MPI_INT, WORLD));
}

#define REDUCE(T, type, value, ...)                                      \
    for (MPI_Op *op = (MPI_Op[]){__VA_ARGS__, MPI_OP_NULL}; *op != MPI_OP_NULL; op++) { \
        T result = value;                                                \
        MPI_Allreduce(MPI_IN_PLACE, &result, 1, type, *op, WORLD);       \
        say(#T ": %Lg %Lg", creall(result), cimagl(result));             \
    }
#define ARITHMETIC MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX
#define LOGIC MPI_LAND, MPI_LOR, MPI_LXOR
#define BITS MPI_BAND, MPI_BOR, MPI_BXOR
#define LOCATE(T, type)                                                  \
    for (int most = 0; most < 2; most++) {                               \
        struct { T value; int index; } pairs[2] = {{rank % 2, rank}, {-rank, rank}}; \
        MPI_Allreduce(MPI_IN_PLACE, pairs, 2, type, most ? MPI_MAXLOC : MPI_MINLOC, WORLD); \
        for (int i = 0; i < 2; i++) say(#T ": %d at %d", (int)pairs[i].value, pairs[i].index); \
    }

static void operations(void) {
    REDUCE(signed char, MPI_SIGNED_CHAR, 2 * rank - 3, ARITHMETIC, BITS)
    REDUCE(unsigned short, MPI_UNSIGNED_SHORT, 9 * rank + 1, ARITHMETIC, BITS)
    REDUCE(long, MPI_LONG, (1L << 40) * rank - 3, MPI_SUM, MPI_MIN, MPI_MAX, BITS)
    REDUCE(unsigned, MPI_UNSIGNED, rank % 2, LOGIC)
    REDUCE(bool, MPI_C_BOOL, rank != 1, LOGIC)
    REDUCE(unsigned char, MPI_BYTE, 0x81 | 1 << rank, BITS)
    REDUCE(float, MPI_FLOAT, rank - 1.5, ARITHMETIC)
    REDUCE(double, MPI_DOUBLE, rank - 1.5, ARITHMETIC)
    REDUCE(long double, MPI_LONG_DOUBLE, rank - 1.5, ARITHMETIC)
    REDUCE(double complex, MPI_C_DOUBLE_COMPLEX, rank + I, MPI_SUM, MPI_PROD)
    REDUCE(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, rank + I, MPI_SUM, MPI_PROD)
    LOCATE(short, MPI_SHORT_INT)
    LOCATE(int, MPI_2INT)
    LOCATE(double, MPI_DOUBLE_INT)
    LOCATE(long double, MPI_LONG_DOUBLE_INT)
}

int main(void) {
    MPI_Comm half, inter;
    int counts[] = {0, 3, 20000};
    begin(MPI_THREAD_SERIALIZED);
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &inter);
    for (int i = 0; i < LENGTH(counts); i++) {
        movements(WORLD, 0, counts[i], false);
        movements(WORLD, size - 2, counts[i], true);
        movements(inter, rank % 2 ? 1 : rank == 2 ? MPI_ROOT : MPI_PROC_NULL, counts[i], false);
    }
    columns();
    operations();
    return end();
}
