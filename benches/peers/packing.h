// Unpacking `size` bytes of doubles into a datatype's places, and packing them again. Only rank 0 does so.

enum { PACKED = 1 << 15 };

static double repack(MPI_Datatype type, int size, int repeats) {
  static double spread[5 * PACKED];
  MPI_Type_commit(&type);
  double start = MPI_Wtime();
  for (int repeat = 0; rank == 0 && repeat < repeats; repeat++) {
    MPI_Unpack(outgoing, size, &(int){0}, spread, 1, type, WORLD);
    MPI_Pack(spread, 1, type, incoming, size, &(int){0}, WORLD);
  }
  double seconds = (MPI_Wtime() - start) / repeats;
  MPI_Type_free(&type);
  return seconds;
}

// Every fourth.
static double pack_vector(int size, int repeats) {
  MPI_Datatype type;
  MPI_Type_vector(PACKED, 1, 4, MPI_DOUBLE, &type);
  return repack(type, size, repeats);
}

// A face that is four deep.
static double pack_subarray(int size, int repeats) {
  MPI_Datatype type;
  MPI_Type_create_subarray(3, (int[]){128, 68, 16}, (int[]){128, 64, 4}, (int[]){0, 2, 12}, MPI_ORDER_C, MPI_DOUBLE, &type);
  return repack(type, size, repeats);
}

// Blocks of one to eight, and gaps of one to four, in no order that a processor could learn.
static double pack_indexed(int size, int repeats) {
  static int lengths[PACKED], places[PACKED];
  int count = 0;
  for (unsigned left = PACKED, place = 0, random = 1; left > 0; count++) {
    random = random * 1103515245 + 12345;
    lengths[count] = 1 + (random >> 16) % (left < 8 ? left : 8), places[count] = place;
    left -= lengths[count], place += lengths[count] + 1 + (random >> 24) % 4;
  }
  MPI_Datatype type;
  MPI_Type_indexed(count, lengths, places, MPI_DOUBLE, &type);
  return repack(type, size, repeats);
}
