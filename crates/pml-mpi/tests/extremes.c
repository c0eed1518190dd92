// Counts that fit no int, types that fit no stack, and the calls that any thread may make at any time.
#include "scenario.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

static void counts(void) {
    MPI_Count bytes = (MPI_Count)INT_MAX + 4097, large;
    void *buffer = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    void *detached;
    int small;
    MPI_Buffer_attach_c(buffer, bytes);
    MPI_Buffer_detach(&detached, &small);
    CHECK(detached == buffer && small == MPI_UNDEFINED);
    MPI_Pack_size(INT_MAX / 8, MPI_DOUBLE, MPI_COMM_WORLD, &small);
    CHECK(small == INT_MAX / 8 * 8);
    MPI_Pack_size(INT_MAX / 8 + 1, MPI_DOUBLE, MPI_COMM_WORLD, &small);
    MPI_Pack_size_c(INT64_MAX / 2, MPI_DOUBLE, MPI_COMM_WORLD, &large);
    CHECK(small == MPI_UNDEFINED && large == MPI_UNDEFINED);
}

// Each level is the last, a gap, and then a char or a short: first or last in the message.
static void *nesting(void *is_inner_first) {
    enum { DEPTH = 200000 };
    static char from[4 * DEPTH + 4], to[4 * DEPTH + 4];
    MPI_Datatype type;
    MPI_Type_dup(MPI_CHAR, &type);
    for (int level = 1, inner = !is_inner_first; level <= DEPTH; level++) {
        MPI_Datatype parts[2];
        MPI_Aint places[2];
        parts[inner] = type, places[inner] = 0;
        parts[!inner] = level % 2 ? MPI_SHORT : MPI_CHAR, places[!inner] = 4 * level;
        MPI_Type_create_struct(2, (int[]){1, 1}, places, parts, &type);
        MPI_Type_free(&parts[inner]);
    }
    MPI_Type_commit(&type);
    memset(from, 1, sizeof from), memset(to, 0, sizeof to);
    MPI_Status status;
    int elements;
    MPI_Sendrecv(from, 1, type, 0, 0, to, 1, type, 0, 0, MPI_COMM_SELF, &status);
    for (int at = 0; at < 4 * DEPTH + 4; at++) CHECK(to[at] == (at % 4 == 0 || at % 8 == 5));
    MPI_Status_set_elements(&status, type, DEPTH);
    MPI_Get_elements(&status, type, &elements);
    CHECK(elements == DEPTH);
    MPI_Type_free(&type);
    return NULL;
}

static atomic_int is_over;

static void *ask(void *nothing) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    for (int len, class, code; !is_over;) {
        MPI_Get_library_version(text, &len);
        CHECK(strstr(text, "fabric-pml") == text);
        MPI_Add_error_class(&class);
        MPI_Add_error_code(class, &code);
        MPI_Error_class(code, &len);
        CHECK(len == class);
    }
    return nothing;
}

static void *exchange(void *comm) {
    int number;
    CHECK(MPI_Sendrecv(NULL, 0, MPI_INT, 0, 1, &number, 1, MPI_INT, 0, 0, *(MPI_Comm *)comm, MPI_STATUS_IGNORE) == MPI_ERR_TRUNCATE);
    return NULL;
}

// The error of a call that is blocked in another thread goes to its own communicator's handler.
static void freed_meanwhile(void) {
    MPI_Comm comm, freed;
    MPI_Request too_long;
    pthread_t thread;
    int numbers[2] = {0};
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    MPI_Send_init(numbers, 2, MPI_INT, 0, 0, comm, &too_long);
    pthread_create(&thread, NULL, exchange, &comm);
    MPI_Recv(NULL, 0, MPI_INT, 0, 1, freed = comm, MPI_STATUS_IGNORE);
    MPI_Comm_free(&freed);
    MPI_Start(&too_long);
    MPI_Wait(&too_long, MPI_STATUS_IGNORE);
    MPI_Request_free(&too_long);
    pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
    pthread_t threads[2];
    scenario = argv[argc - 1];
    for (int index = 0; is("any-thread") && index < 2; index++) pthread_create(&threads[index], NULL, ask, NULL);
    start(is("freed") ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED);
    if (is("freed")) freed_meanwhile();
    if (is("counts")) counts();
    if (is("nesting")) nesting(NULL), nesting(&rank);
    for (int round = 0; is("any-thread") && round < 50000; round++) {
        MPI_Comm comm;
        MPI_Comm_dup(MPI_COMM_SELF, &comm);
        MPI_Comm_free(&comm);
    }
    MPI_Finalize();
    is_over = 1;
    for (int index = 0; is("any-thread") && index < 2; index++) pthread_join(threads[index], NULL);
    return 0;
}
