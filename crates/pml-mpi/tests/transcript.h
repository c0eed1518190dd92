/* Each program here says what it sees, and rank 0 prints every rank's lines in order.
 * The tests of the pml command require the same text from MPICH and from our library. */

#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

static int rank, size, left, right;
static char *transcript;
static size_t transcript_length;
static FILE *writer;

__attribute__((format(printf, 1, 2))) static inline void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(writer, "%d: ", rank);
    vfprintf(writer, format, arguments);
    fputc('\n', writer);
    va_end(arguments);
}

static inline void begin(int level) {
    int provided;
    MPI_Init_thread(NULL, NULL, level, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    writer = open_memstream(&transcript, &transcript_length);
    say("of %d, with the thread level: %d", size, provided >= level);
}

static inline int end(void) {
    fclose(writer);
    MPI_Barrier(WORLD);
    if (rank > 0) MPI_Send(transcript, transcript_length + 1, MPI_CHAR, 0, 0, WORLD);
    for (int from = 0; rank == 0 && from < size; from++) {
        static char theirs[1 << 20];
        if (from > 0) MPI_Recv(theirs, sizeof theirs, MPI_CHAR, from, 0, WORLD, MPI_STATUS_IGNORE);
        fputs(from > 0 ? theirs : transcript, stdout);
    }
    if (rank == 0) puts("the end");
    return MPI_Finalize();
}

static inline void fill(void *bytes, size_t length, unsigned seed) {
    for (size_t i = 0; i < length; i++) ((unsigned char *)bytes)[i] = (seed = seed * 1103515245 + 12345) >> 16;
}

/* FNV-1a. */
static inline unsigned digest(const void *bytes, size_t length) {
    unsigned hash = 2166136261;
    for (size_t i = 0; i < length; i++) hash = (hash ^ ((const unsigned char *)bytes)[i]) * 16777619;
    return hash;
}

static inline void say_status(const char *what, MPI_Status *status) {
    int bytes, cancelled;
    MPI_Get_count(status, MPI_BYTE, &bytes);
    MPI_Test_cancelled(status, &cancelled);
    say("%s: source %d, tag %d, %d bytes, cancelled %d", what, status->MPI_SOURCE, status->MPI_TAG, bytes, cancelled);
}
