/* Each rank integrates its share of 4 / (1 + x²) from 0 to 1. */

#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    const int steps = 1000000;
    int rank, size;
    double pi = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = rank; step < steps; step += size) {
        double x = (step + 0.5) / steps;
        pi += 4 / (1 + x * x) / steps;
    }
    MPI_Allreduce(MPI_IN_PLACE, &pi, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks make pi %.8f\n", size, pi);
    return MPI_Finalize();
}
