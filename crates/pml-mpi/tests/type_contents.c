/* Decoding datatypes, distributed arrays, and the names that MPI 3 removed. */

#include "transcript.h"

/* MPICH's library has these, and its header does not. */
int MPI_Address(const void *, MPI_Aint *), MPI_Type_ub(MPI_Datatype, MPI_Aint *);
int MPI_Type_hvector(int, int, MPI_Aint, MPI_Datatype, MPI_Datatype *);

static void decode(MPI_Datatype type, int depth) {
    MPI_Count integers, addresses, large, types, counts[40] = {0};
    MPI_Aint places[8] = {0};
    MPI_Datatype parts[8];
    int combiner, numbers[40] = {0};
    MPI_Type_get_envelope_c(type, &integers, &addresses, &large, &types, &combiner);
    if (combiner == MPI_COMBINER_NAMED) return say("%*snamed %x", depth, "", MPI_Type_toint(type));
    MPI_Type_get_contents_c(type, integers, addresses, large, types, numbers, places, counts, parts);
    say("%*s%d with %ld %ld %ld %ld: %x %x %x", depth, "", combiner, integers, addresses, large, types,
        digest(numbers, sizeof numbers), digest(places, sizeof places), digest(counts, sizeof counts));
    for (int i = 0; i < types; i++) decode(parts[i], depth + 1);
    if (depth > 0) MPI_Type_free(&type);
}

static void inspect(MPI_Datatype type) {
    static unsigned char memory[1 << 16], packed[1 << 16];
    MPI_Aint lower, extent;
    int position = 0;
    MPI_Type_commit(&type);
    fill(memory, sizeof memory, 0);
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Pack(memory, 2, type, packed, sizeof packed, &position, WORLD);
    say("from %ld for %ld, packing %d: %x", lower, extent, position, digest(packed, position));
    decode(type, 0);
}

static void contents(void) {
    MPI_Datatype vector, indexed, both, made;
    MPI_Type_vector(3, 2, 5, MPI_SHORT, &vector);
    MPI_Type_indexed_c(3, (MPI_Count[]){2, 0, 1}, (MPI_Count[]){4, 9, 0}, vector, &indexed);
    MPI_Type_create_struct(3, (int[]){1, 3, 2}, (MPI_Aint[]){0, 400, 424}, (MPI_Datatype[]){indexed, MPI_DOUBLE, vector}, &both);
    MPI_Type_free(&vector), MPI_Type_free(&indexed);
    inspect(both);
    MPI_Type_create_hindexed_block(2, 2, (MPI_Aint[]){2000, 0}, both, &made), inspect(made);
    MPI_Type_create_resized_c(both, 8, 600, &made), inspect(made);
    MPI_Type_create_subarray_c(2, (MPI_Count[]){4, 5}, (MPI_Count[]){2, 3}, (MPI_Count[]){1, 2}, MPI_ORDER_C, MPI_INT, &made), inspect(made);
    MPI_Type_hvector(2, 3, 40, MPI_INT, &made), inspect(made);
}

static void distributed_arrays(void) {
    int ways[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_NONE}, grid[] = {3, 2, 1};
    for (int place = rank; place < 6; place += size)
        for (int block = 1; block < 4; block++) {
            int blocks[] = {block, MPI_DISTRIBUTE_DFLT_DARG, MPI_DISTRIBUTE_DFLT_DARG};
            MPI_Datatype share;
            MPI_Type_create_darray(6, place, 3, (int[]){11, 5, 3}, ways, blocks, grid, block % 2 ? MPI_ORDER_C : MPI_ORDER_FORTRAN, MPI_INT, &share);
            inspect(share);
        }
}

int main(void) {
    MPI_Datatype found;
    MPI_Aint addresses[2], upper;
    int bytes;
    begin(MPI_THREAD_SINGLE);
    contents();
    distributed_arrays();
    MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 16, &found);
    MPI_Type_size(found, &bytes);
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &found);
    MPI_Address(&addresses[0], &addresses[0]), MPI_Address(&addresses[1], &addresses[1]);
    MPI_Type_ub(found, &upper);
    say("%d, %d, %ld and %ld", bytes, found == MPI_DOUBLE_INT, addresses[1] - addresses[0], upper);
    return end();
}
