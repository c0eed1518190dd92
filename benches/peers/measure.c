// One MPI library's part in `compare`. Each rank sleeps on a pipe of its own, so many jobs can be alive
// at once and take turns of a few milliseconds. For a line "MEASURE SIZE REPEATS", rank 0 answers with
// the seconds that one message took. The loops are OSU's in shape: one buffer each way, windows of 64.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DATA, SIGNAL, WINDOW = 64, BLOCK = 64, DEEPEST = 30000, LONGEST = 16 << 20 };

#define WORLD MPI_COMM_WORLD

static int rank, other;
static unsigned char *outgoing, *incoming;
static MPI_Request requests[DEEPEST];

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
static double stream(int size, int repeats) {
  return stream_of(size, MPI_BYTE, size > 1 << 20 ? (WINDOW << 20) / size : WINDOW, repeats);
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

static const struct {
  const char *name;
  double (*run)(int size, int repeats);
  // Who receives, how many bytes of the buffers a unit of size covers, and whether it is warmed up.
  int receiver, span, warms;
} MEASURES[] = {
    {"latency", ping_pong, 0, 1, 1}, {"stream", stream, 1, 1, 1},         {"strided", strided, 1, 2, 1},
    {"posted", posted, 1, 8, 0},     {"unexpected", unexpected, 0, 8, 0},
};

static double take_turn(const char *name, int size, int repeats) {
  static int turns;
  size_t index = 0;
  while (strcmp(MEASURES[index].name, name))
    require(++index < sizeof MEASURES / sizeof *MEASURES, "no such measure");
  size_t span = (size_t)size * MEASURES[index].span, step = MEASURES[index].run == strided ? 2 * BLOCK : span;
  require(span <= LONGEST && (MEASURES[index].span != 8 || size <= DEEPEST), "the size is too large");

  turns++;
  for (size_t at = 0; at < span; at += 251) outgoing[at] = at / 251 + turns;
  MPI_Barrier(WORLD);
  if (MEASURES[index].warms) MEASURES[index].run(size, 1 + repeats / 8);
  memset(incoming, 0, span);
  MPI_Barrier(WORLD);
  double seconds = MEASURES[index].run(size, repeats);
  static const unsigned char gap[BLOCK];
  for (size_t at = 0; rank == MEASURES[index].receiver && at < span; at += step) {
    require(!memcmp(incoming + at, outgoing + at, step == span ? span : BLOCK), "the data arrived changed");
    require(step == span || !memcmp(incoming + at + BLOCK, gap, BLOCK), "data arrived between the blocks");
  }
  MPI_Barrier(WORLD);
  return seconds;
}

static FILE *open_pipe(const char *folder, const char *name, const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *pipe = fopen(path, mode);
  require(pipe != NULL, "cannot open a pipe");
  return pipe;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  other = 1 - rank;
  outgoing = aligned_alloc(4096, LONGEST), incoming = aligned_alloc(4096, LONGEST);
  require(argc == 2 && outgoing && incoming, "usage: measure FOLDER");
  for (size_t at = 0; at < LONGEST; at++) outgoing[at] = 1 + at % 241;
  FILE *orders = open_pipe(argv[1], rank ? "1" : "0", "r");
  FILE *answers = rank ? NULL : open_pipe(argv[1], "answers", "w");

  static char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int size, repeats;
  MPI_Get_library_version(version, &size);
  if (answers) fprintf(answers, "%.*s\n", (int)strcspn(version, ",\n"), version), fflush(answers);
  for (char name[16]; fscanf(orders, "%15s %d %d", name, &size, &repeats) == 3 && strcmp(name, "end");) {
    double seconds = take_turn(name, size, repeats);
    if (answers) fprintf(answers, "%g\n", seconds), fflush(answers);
  }
  return MPI_Finalize();
}
