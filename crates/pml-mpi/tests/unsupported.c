/* Calls a function that we lack: first with an error handler, and then with the fatal one. */

#include <mpi.h>
#include <stdio.h>

int main(void) {
    char text[MPI_MAX_ERROR_STRING];
    MPI_Comm lenient;
    MPI_Win window;
    int value = 0;
    printf("tools hear %d\n", MPI_T_init_thread(MPI_THREAD_SINGLE, &value));
    MPI_Init(NULL, NULL);
    MPI_Comm_dup(MPI_COMM_WORLD, &lenient);
    MPI_Comm_set_errhandler(lenient, MPI_ERRORS_RETURN);
    MPI_Error_string(MPI_Scan(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, lenient), text, &(int){0});
    puts(text);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    return MPI_Finalize();
}
