#include "transcript.h"

enum { ROOM = 1 << 21 };
static char from[ROOM], to[ROOM], packed[ROOM];
static unsigned seed = 1;

static int below(int limit) { return ((seed = seed * 1103515245 + 12345) >> 16) % limit; }

static void describe(MPI_Datatype type) {
    MPI_Count bytes, integers, addresses, counts, types;
    MPI_Aint lower, extent, true_lower, true_extent;
    int combiner;
    MPI_Type_size_c(type, &bytes);
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_true_extent(type, &true_lower, &true_extent);
    MPI_Type_get_envelope_c(type, &integers, &addresses, &counts, &types, &combiner);
    say("size %ld, bounds %ld+%ld, data %ld+%ld, combiner %d of %ld %ld %ld %ld", bytes, lower, extent, true_lower,
        true_extent, combiner, integers, addresses, counts, types);
}

/* No element of it overlaps another, so it can be received into. */
static MPI_Datatype invent(int depth) {
    MPI_Datatype basics[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE}, made;
    MPI_Datatype inner = depth > 0 ? invent(depth - 1) : basics[below(4)];
    MPI_Aint lower, extent;
    MPI_Type_get_extent(inner, &lower, &extent);
    int count = 1 + below(4), block = 1 + below(3), stride = (block + below(3)) * (below(4) ? 1 : -1);
    int blocks[] = {block, 1, 2}, places[] = {7, 0, 3};
    MPI_Aint offsets[] = {7 * extent, 0, 3 * extent};
    switch (below(12)) {
    case 0: MPI_Type_contiguous(count, inner, &made); break;
    case 1: MPI_Type_vector(count, block, stride, inner, &made); break;
    case 2: MPI_Type_create_hvector_c(count, block, stride * extent, inner, &made); break;
    case 3: MPI_Type_indexed(3, blocks, places, inner, &made); break;
    case 4: MPI_Type_create_hindexed(3, blocks, offsets, inner, &made); break;
    case 5: MPI_Type_create_indexed_block(3, block, places, inner, &made); break;
    case 6: MPI_Type_create_hindexed_block(3, block, offsets, inner, &made); break;
    case 7: MPI_Type_create_struct(3, blocks, offsets, (MPI_Datatype[]){inner, inner, inner}, &made); break;
    case 8:
    case 9:
        MPI_Type_create_subarray(2, (int[]){4, 5}, (int[]){block, count}, (int[]){1, 0},
                                 below(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN, inner, &made);
        break;
    case 10: MPI_Type_create_resized(inner, lower, extent + 8 * block, &made); break;
    default: MPI_Type_dup(inner, &made);
    }
    if (depth > 0) MPI_Type_free(&inner);
    return made;
}

/* Packs it, sends it to a flat buffer, and sends that on into the layout. */
static void carry(MPI_Datatype type) {
    MPI_Aint lower, extent, reach;
    MPI_Status status;
    MPI_Request request;
    int position = 0, bytes, count, elements;
    MPI_Type_commit(&type);
    MPI_Type_get_true_extent(type, &lower, &reach);
    MPI_Type_get_extent(type, &(MPI_Aint){0}, &extent);
    count = 1 + below(below(8) ? 3 : (ROOM - reach) / extent);
    reach += (count - 1) * extent;
    fill(from, reach, rank);
    MPI_Pack(from - lower, count, type, packed, ROOM, &position, WORLD);
    MPI_Pack_size(count, type, WORLD, &bytes);
    say("%d packed into %d of %d: %x", count, position, bytes, digest(packed, position));

    MPI_Sendrecv(from - lower, count, type, right, 0, packed, ROOM, MPI_PACKED, left, 0, WORLD, &status);
    memset(to, 0, reach);
    MPI_Unpack(packed, position, &(int){0}, to - lower, count, type, WORLD);
    MPI_Get_elements(&status, type, &elements);
    say("%d elements unpacked: %x", elements, digest(to, reach));

    MPI_Irecv(to - lower, count, type, left, 0, WORLD, &request);
    MPI_Type_free(&type);
    MPI_Send(packed, position, MPI_PACKED, right, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    say("received: %x", digest(to, reach));
}

static void absolute_addresses(void) {
    double real = rank;
    char letter = 'a' + rank, name[MPI_MAX_OBJECT_NAME];
    MPI_Aint addresses[2];
    MPI_Datatype type;
    MPI_Get_address(&real, &addresses[0]);
    MPI_Get_address(&letter, &addresses[1]);
    MPI_Type_create_struct(2, (int[]){1, 1}, addresses, (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR}, &type);
    MPI_Type_commit(&type);
    MPI_Type_set_name(type, "a pair");
    MPI_Type_get_name(MPI_Type_fromint(MPI_Type_toint(type)), name, &(int){0});
    MPI_Sendrecv_replace(MPI_BOTTOM, 1, type, right, 0, left, 0, WORLD, MPI_STATUS_IGNORE);
    say("%s: %g %c", name, real, letter);
    MPI_Type_free(&type);
}

static void part_of_a_padded_struct(void) {
    MPI_Datatype type;
    MPI_Status status;
    int count, elements;
    MPI_Type_create_struct(2, (int[]){2, 1}, (MPI_Aint[]){0, 16}, (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR}, &type);
    MPI_Type_commit(&type);
    describe(type);
    MPI_Sendrecv(from, 25, MPI_PACKED, rank, 0, to, 2, type, rank, 0, WORLD, &status);
    MPI_Get_count(&status, type, &count);
    MPI_Get_elements(&status, type, &elements);
    say("count %d, elements %d", count, elements);
    MPI_Type_free(&type);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    absolute_addresses();
    part_of_a_padded_struct();
    for (int round = 0; round < 150; round++) {
        MPI_Datatype type = invent(round % 3);
        describe(type);
        carry(type);
    }
    return end();
}
