#include "transcript.h"

static void say_list(const char *what, int count, const int *values) {
    char text[200] = "";
    for (int i = 0; i < count; i++) sprintf(text + strlen(text), " %d", values[i]);
    say("%s:%s", what, text);
}

/* Each neighbour's rank comes to its block. */
static void greet(MPI_Comm comm, int sources) {
    int kind, heard[8] = {-9, -9, -9, -9, -9, -9, -9, -9};
    MPI_Comm copy;
    MPI_Comm_dup(comm, &copy);
    MPI_Topo_test(copy, &kind);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, heard, 1, MPI_INT, copy);
    say("kind %d", kind);
    say_list("heard", sources, heard);
    MPI_Comm_free(&copy);
}

static void balanced_grids(void) {
    const int ranks[] = {1, 7, 12, 36, 72, 360, 1001, 4096, 5040, 5616, 30030, 98784, 735134400};
    for (int i = 0; rank == 0 && i < LENGTH(ranks); i++)
        for (int dimensions = 1; dimensions <= 5; dimensions++) {
            int sizes[5] = {0};
            MPI_Dims_create(ranks[i], dimensions, sizes);
            say_list("sizes", dimensions, sizes);
        }
    int sizes[] = {0, 3, 0};
    MPI_Dims_create(36, 3, sizes);
    say_list("with one given", 3, sizes);
}

static void cartesian(void) {
    int sizes[] = {2, 2}, periods[] = {0, 1}, found[6];
    MPI_Comm grid, row;
    MPI_Cart_create(WORLD, 2, sizes, periods, 0, &grid);
        MPI_Cart_map(WORLD, 2, (int[]){2, 0}, periods, found);
    say("in an empty grid: %d", found[0]);
    MPI_Cart_map(WORLD, 2, sizes, periods, found);
    say("mapped to %d, with a grid: %d", found[0], grid != MPI_COMM_NULL);
    if (grid == MPI_COMM_NULL) return;
    MPI_Cart_get(grid, 2, found, found + 2, found + 4);
    say_list("grid", 6, found);
    MPI_Cart_shift(grid, 0, 1, found, found + 1);
    MPI_Cart_shift(grid, 1, -3, found + 2, found + 3);
    MPI_Cart_rank(grid, (int[]){1, -5}, found + 4);
    say_list("shifts", 5, found);
    MPI_Cart_sub(grid, (int[]){1, 0}, &row);
    MPI_Cartdim_get(row, found);
    MPI_Cart_coords(grid, 3, 2, found + 1);
    MPI_Allgather(&rank, 1, MPI_INT, found + 3, 1, MPI_INT, row);
    say_list("row", 5, found);
    greet(grid, 4);
    MPI_Cart_sub(grid, (int[]){0, 0}, &row);
    say("a grid with no axis: %d", row != MPI_COMM_NULL);
}

static void graph(void) {
    int ends[] = {2, 3, 4}, edges[] = {1, 2, 0, 0}, found[10];
    MPI_Comm star;
    MPI_Graph_create(WORLD, 3, ends, edges, 0, &star);
    if (star == MPI_COMM_NULL) return;
    MPI_Graphdims_get(star, found, found + 1);
    MPI_Graph_get(star, 3, 4, found + 2, found + 5);
    MPI_Graph_neighbors_count(star, rank, found + 9);
    say_list("graph", 10, found);
    MPI_Graph_neighbors(star, 0, 2, found);
    say_list("the first's neighbours", 2, found);
    greet(star, found[9]);
}

static void describe_edges(MPI_Comm comm) {
    int found[7] = {0};
    MPI_Dist_graph_neighbors_count(comm, found, found + 1, found + 2);
    MPI_Dist_graph_neighbors(comm, 1, found + 3, found[2] ? found + 4 : MPI_UNWEIGHTED, 1, found + 5, found[2] ? found + 6 : MPI_UNWEIGHTED);
    say_list("edges", 7, found);
    greet(comm, 1);
}

static void distributed_graphs(void) {
    int beyond = (right + 1) % size, one = 1, weight = 10 + rank;
    MPI_Comm ring;
    MPI_Dist_graph_create_adjacent(WORLD, 1, &left, MPI_UNWEIGHTED, 1, &right, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &ring);
    describe_edges(ring);
        MPI_Dist_graph_create_adjacent(WORLD, 1, rank ? &left : &(int){MPI_PROC_NULL}, MPI_UNWEIGHTED, 1,
                                   right ? &right : &(int){MPI_PROC_NULL}, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &ring);
    describe_edges(ring);
    /* Each rank knows only an edge between two others. */
    MPI_Dist_graph_create(WORLD, 1, &right, &one, &beyond, &weight, MPI_INFO_NULL, 0, &ring);
    describe_edges(ring);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    balanced_grids();
    cartesian();
    graph();
    distributed_graphs();
    return end();
}
