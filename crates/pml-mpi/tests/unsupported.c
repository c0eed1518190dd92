/* Calls functions that we lack: before init, from an error handler, with a lenient handler, and with the fatal one. */

#include <mpi.h>
#include <stdio.h>

static void handler(MPI_Comm *comm, int *code, ...) {
    MPI_File file;
    printf("the handler of %d hears %d\n", *code, MPI_File_open(*comm, "log", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
}

int main(void) {
    char text[MPI_MAX_ERROR_STRING];
    MPI_Comm lenient, other;
    MPI_Errhandler own;
    printf("tools hear %d\n", MPI_T_init_thread(MPI_THREAD_SINGLE, &(int){0}));
    MPI_Init(NULL, NULL);
    MPI_Comm_dup(MPI_COMM_WORLD, &lenient);
    MPI_Comm_create_errhandler(handler, &own);
    MPI_Comm_set_errhandler(lenient, own);
    MPI_Send(NULL, 0, MPI_INT, 9, 0, lenient);
    MPI_Comm_set_errhandler(lenient, MPI_ERRORS_RETURN);
    MPI_Error_string(MPI_Comm_accept("port", MPI_INFO_NULL, 0, lenient, &other), text, &(int){0});
    puts(text);
    MPI_Comm_join(0, &other);
    return MPI_Finalize();
}
