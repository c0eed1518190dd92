// One MPI library's part in `compare`. Each rank sleeps on a pipe of its own, so many jobs can be alive
// at once and take turns of a few milliseconds. For a line "MEASURE SIZE REPEATS", rank 0 answers with
// the seconds that one message took. The loops are OSU's in shape: one buffer each way, windows of 64.

#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { DATA, SIGNAL, WINDOW = 64, BLOCK = 64, DEEPEST = 30000, LONGEST = 16 << 20 };

static MPI_Comm WORLD;

static int rank, other;
static unsigned char *outgoing, *incoming;
static MPI_Request requests[DEEPEST];

#include "collectives.h"
#include "exchanges.h"
#include "packing.h"

static void require(int holds, const char *what) {
  if (!holds) {
    fprintf(stderr, "rank %d: %s\n", rank, what);
    MPI_Abort(WORLD, 1);
  }
}

static void signal_from(int sender) {
  if (rank == sender) MPI_Send(outgoing, 0, MPI_BYTE, other, SIGNAL, WORLD);
  else MPI_Recv(incoming, 0, MPI_BYTE, other, SIGNAL, WORLD, MPI_STATUS_IGNORE);
}

static double ping_pong(int size, int repeats) {
  double start = MPI_Wtime();
  for (int repeat = 0; repeat < repeats; repeat++) {
    if (rank == 0) MPI_Send(outgoing, size, MPI_BYTE, other, DATA, WORLD);
    MPI_Recv(incoming, size, MPI_BYTE, other, DATA, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(outgoing, size, MPI_BYTE, other, DATA, WORLD);
  }
  return (MPI_Wtime() - start) / repeats / 2;
}

// A ring of cache lines for each rank, which both have mapped.
static struct { _Alignas(64) atomic_uint stamp; unsigned char data[40]; } (*cells)[512];

// The same with no library: the floor of any latency through shared memory.
static double bare(int size, int repeats) {
  static unsigned sent;
  require(size <= 40, "the size is too large");
  double start = MPI_Wtime();
  for (int repeat = 0; repeat < repeats; repeat++) {
    unsigned at = sent++ % 512;
    for (int writer = 0; writer < 2; writer++) {
      if (rank == writer) {
        memcpy(cells[writer][at].data, outgoing, size);
        atomic_store_explicit(&cells[writer][at].stamp, sent, memory_order_release);
      } else {
        while (atomic_load_explicit(&cells[writer][at].stamp, memory_order_acquire) != sent) {}
        memcpy(incoming, cells[writer][at].data, size);
      }
    }
  }
  return (MPI_Wtime() - start) / repeats / 2;
}

static double stream_of(int count, MPI_Datatype type, int window, int repeats) {
  double start = MPI_Wtime();
  for (int repeat = 0; repeat < repeats; repeat++) {
    for (int n = 0; n < window; n++) {
      if (rank == 0) MPI_Isend(outgoing, count, type, other, DATA, WORLD, &requests[n]);
      else MPI_Irecv(incoming, count, type, other, DATA, WORLD, &requests[n]);
    }
    MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
    signal_from(1);
  }
  return (MPI_Wtime() - start) / repeats / window;
}

// Windows shrink above 1 MiB, so that a turn stays short.
static int window_for(int size) { return size > 1 << 20 ? (WINDOW << 20) / size : WINDOW; }

static double stream(int size, int repeats) { return stream_of(size, MPI_BYTE, window_for(size), repeats); }

static double two_way(int size, int repeats) {
  int window = window_for(size);
  double start = MPI_Wtime();
  for (int repeat = 0; repeat < repeats; repeat++) {
    for (int n = 0; n < window; n++) MPI_Irecv(incoming, size, MPI_BYTE, other, DATA, WORLD, &requests[n]);
    for (int n = 0; n < window; n++) MPI_Isend(outgoing, size, MPI_BYTE, other, DATA, WORLD, &requests[window + n]);
    MPI_Waitall(2 * window, requests, MPI_STATUSES_IGNORE);
  }
  return (MPI_Wtime() - start) / repeats / window / 2;
}

// Every other block, on both sides.
static double strided(int size, int repeats) {
  MPI_Datatype type;
  MPI_Type_vector(size / BLOCK, BLOCK, 2 * BLOCK, MPI_BYTE, &type);
  MPI_Type_commit(&type);
  double seconds = stream_of(1, type, 16, repeats);
  MPI_Type_free(&type);
  return seconds;
}

// `depth` receives from any source wait, and their messages come in reverse.
static double posted(int depth, int repeats) {
  double seconds = 0;
  for (int repeat = 0; repeat < repeats; repeat++) {
    for (int n = 0; rank == 1 && n < depth; n++)
      MPI_Irecv(incoming + 8 * n, 8, MPI_BYTE, MPI_ANY_SOURCE, 2 + n, WORLD, &requests[n]);
    signal_from(1);
    double start = MPI_Wtime();
    for (int n = depth; rank == 0 && n--;) MPI_Send(outgoing + 8 * n, 8, MPI_BYTE, other, 2 + n, WORLD);
    if (rank == 1) MPI_Waitall(depth, requests, MPI_STATUSES_IGNORE);
    signal_from(1);
    seconds += MPI_Wtime() - start;
  }
  return seconds / repeats / depth;
}

// `depth` messages wait, and are received from any source in reverse.
static double unexpected(int depth, int repeats) {
  double seconds = 0;
  for (int repeat = 0; repeat < repeats; repeat++) {
    for (int n = 0; rank == 1 && n < depth; n++)
      MPI_Isend(outgoing + 8 * n, 8, MPI_BYTE, other, 2 + n, WORLD, &requests[n]);
    signal_from(1);
    double start = MPI_Wtime();
    for (int n = depth; rank == 0 && n--;)
      MPI_Recv(incoming + 8 * n, 8, MPI_BYTE, MPI_ANY_SOURCE, 2 + n, WORLD, MPI_STATUS_IGNORE);
    seconds += MPI_Wtime() - start;
    if (rank == 1) MPI_Waitall(depth, requests, MPI_STATUSES_IGNORE);
    signal_from(0);
  }
  return seconds / repeats / depth;
}

#define EXCHANGES(way) {#way, NULL, way, 1, 1, 1}, {#way "_halo", NULL, way, 1, HALO, 1}

static const struct Measure {
  const char *name;
  // One of the two.
  double (*loop)(int size, int repeats);
  Way *way;
  // Who receives, how many bytes of the buffers a unit of size covers, and whether it is warmed up.
  int receiver, span, warms;
} MEASURES[] = {
    {"latency", ping_pong, NULL, 0, 1, 1}, {"bare", bare, NULL, 0, 1, 1},
    {"stream", stream, NULL, 1, 1, 1},     {"two_way", two_way, NULL, 1, 1, 1},
    {"strided", strided, NULL, 1, 2, 1},   {"posted", posted, NULL, 1, 8, 0},
    {"unexpected", unexpected, NULL, 0, 8, 0},
    {"barrier", barrier, NULL, 0, 0, 1},   {"allreduce", allreduce, NULL, 1, 1, 1},
    {"broadcast", broadcast, NULL, 1, 1, 1}, {"alltoall", alltoall, NULL, 0, 1, 1},
    {"pack_vector", pack_vector, NULL, 0, 1, 1}, {"pack_subarray", pack_subarray, NULL, 0, 1, 1},
    {"pack_indexed", pack_indexed, NULL, 0, 1, 1},
    EXCHANGES(with_send),     EXCHANGES(with_any_source), EXCHANGES(with_waitall),
    EXCHANGES(with_test),     EXCHANGES(with_recv),       EXCHANGES(with_sendrecv),
    EXCHANGES(with_startall), EXCHANGES(with_ssend),      EXCHANGES(with_mprobe),
};

static double run(const struct Measure *measure, int size, int repeats) {
  return measure->loop ? measure->loop(size, repeats) : exchange(measure->way, measure->span, size, repeats);
}

static double take_turn(const char *name, int size, int repeats) {
  static int turns;
  const struct Measure *measure = MEASURES;
  while (strcmp(measure->name, name))
    require(++measure < MEASURES + sizeof MEASURES / sizeof *MEASURES, "no such measure");
  size_t span = (size_t)size * measure->span, step = measure->loop == strided ? 2 * BLOCK : span;
  require(span <= LONGEST && (measure->span != 8 || size <= DEEPEST), "the size is too large");

  turns++;
  for (size_t at = 0; at < span; at += 251) outgoing[at] = at / 251 + turns;
  MPI_Barrier(WORLD);
  if (measure->warms) run(measure, size, 1 + repeats / 8);
  memset(incoming, 0, span);
  MPI_Barrier(WORLD);
  double seconds = run(measure, size, repeats);
  static const unsigned char gap[BLOCK];
  for (size_t at = 0; rank == measure->receiver && at < span; at += step) {
    require(!memcmp(incoming + at, outgoing + at, step == span ? span : BLOCK), "the data arrived changed");
    require(step == span || !memcmp(incoming + at + BLOCK, gap, BLOCK), "data arrived between the blocks");
  }
  MPI_Barrier(WORLD);
  return seconds;
}

static FILE *open_file(const char *folder, const char *name, const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, mode);
  require(file != NULL, "cannot open a file in the folder");
  return file;
}

int main(int argc, char **argv) {
  int wanted = getenv("MEASURE_THREADS") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;
  MPI_Init_thread(&argc, &argv, wanted, &provided);
  require(provided >= wanted, "the library has no MPI_THREAD_MULTIPLE");
  MPI_Comm_rank(WORLD = MPI_COMM_WORLD, &rank);
  // With MEASURE_PAIR, the ranks after the first two only get connected to them.
  int looks_on = getenv("MEASURE_PAIR") && rank > 1;
  if (getenv("MEASURE_PAIR")) MPI_Comm_split(WORLD, looks_on, 0, &WORLD);
  MPI_Comm_size(WORLD, &ranks);
  other = rank ^ 1;
  outgoing = aligned_alloc(4096, LONGEST), incoming = aligned_alloc(4096, LONGEST);
  require(argc == 2 && outgoing && incoming, "usage: measure FOLDER");
  for (size_t at = 0; at < LONGEST; at++) outgoing[at] = 1 + at % 241;
  char pipe[16];
  snprintf(pipe, sizeof pipe, "%d", rank);
  FILE *orders = open_file(argv[1], pipe, "r");
  FILE *answers = rank ? NULL : open_file(argv[1], "answers", "w");
  int shared = fileno(open_file(argv[1], "cells", "a+"));
  require(ftruncate(shared, 2 * sizeof *cells) == 0, "cannot size the cells");
  cells = mmap(NULL, 2 * sizeof *cells, PROT_READ | PROT_WRITE, MAP_SHARED, shared, 0);
  require(cells != MAP_FAILED, "cannot map the cells");

  static char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int size, repeats;
  MPI_Get_library_version(version, &size);
  if (answers) fprintf(answers, "%.*s\n", (int)strcspn(version, ",\n"), version), fflush(answers);
  for (char name[32]; fscanf(orders, "%31s %d %d", name, &size, &repeats) == 3 && strcmp(name, "end");) {
    double seconds = looks_on ? 0 : take_turn(name, size, repeats);
    if (answers) fprintf(answers, "%g\n", seconds), fflush(answers);
  }
  return MPI_Finalize();
}
