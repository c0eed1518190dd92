// Collectives on `size` bytes: of 64-bit integers in a reduction, and for each rank in an all-to-all.

static int ranks;

static double barrier(int size, int repeats) {
  (void)size;
  double start = MPI_Wtime();
  for (int repeat = 0; repeat < repeats; repeat++) MPI_Barrier(WORLD);
  return (MPI_Wtime() - start) / repeats;
}

// All ranks have the same bytes, so the maximum is those bytes, which the caller checks.
static double allreduce(int size, int repeats) {
  double start = MPI_Wtime();
  for (int repeat = 0; repeat < repeats; repeat++) MPI_Allreduce(outgoing, incoming, size / 8, MPI_INT64_T, MPI_MAX, WORLD);
  return (MPI_Wtime() - start) / repeats;
}

// The root goes round, so that none runs ahead.
static double broadcast(int size, int repeats) {
  double start = MPI_Wtime();
  for (int repeat = 0; repeat < repeats; repeat++)
    for (int root = 0; root < ranks; root++) MPI_Bcast(rank == root ? outgoing : incoming, size, MPI_BYTE, root, WORLD);
  return (MPI_Wtime() - start) / repeats / ranks;
}

// Rank 0 gets the first block from everyone.
static double alltoall(int size, int repeats) {
  double start = MPI_Wtime();
  for (int repeat = 0; repeat < repeats; repeat++) MPI_Alltoall(outgoing, size, MPI_BYTE, incoming, size, MPI_BYTE, WORLD);
  return (MPI_Wtime() - start) / repeats;
}
