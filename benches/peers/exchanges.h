// The ways in which programs exchange messages. In each, both ranks send `messages` of `size` bytes to the other, and
// receive as many. One is a plain exchange, and six are a halo.

enum { HALO = 6 };

#define EACH for (int n = 0; n < messages; n++)
#define INTO incoming + n * size, size, MPI_BYTE
#define FROM outgoing + n * size, size, MPI_BYTE, other, 2 + n, WORLD

static void receive_all(int source, int messages, int size) { EACH MPI_Irecv(INTO, source, 2 + n, WORLD, &requests[n]); }

static void wait_for_each(int messages) { EACH MPI_Wait(&requests[n], MPI_STATUS_IGNORE); }

static void with_send(int messages, int size) {
  receive_all(other, messages, size);
  EACH MPI_Send(FROM);
  wait_for_each(messages);
}

static void with_any_source(int messages, int size) {
  receive_all(MPI_ANY_SOURCE, messages, size);
  EACH MPI_Send(FROM);
  wait_for_each(messages);
}

static void with_waitall(int messages, int size) {
  receive_all(other, messages, size);
  EACH MPI_Isend(FROM, &requests[messages + n]);
  MPI_Waitall(2 * messages, requests, MPI_STATUSES_IGNORE);
}

static void with_test(int messages, int size) {
  receive_all(other, messages, size);
  EACH MPI_Send(FROM);
  EACH for (int done = 0; !done;) MPI_Test(&requests[n], &done, MPI_STATUS_IGNORE);
}

static void with_recv(int messages, int size) {
  EACH MPI_Isend(FROM, &requests[n]);
  EACH MPI_Recv(INTO, other, 2 + n, WORLD, MPI_STATUS_IGNORE);
  wait_for_each(messages);
}

static void with_sendrecv(int messages, int size) {
  EACH MPI_Sendrecv(outgoing + n * size, size, MPI_BYTE, other, 2 + n, INTO, other, 2 + n, WORLD, MPI_STATUS_IGNORE);
}

static void with_startall(int messages, int size) {
  (void)size;
  MPI_Startall(2 * messages, requests);
  MPI_Waitall(2 * messages, requests, MPI_STATUSES_IGNORE);
}

static void with_ssend(int messages, int size) {
  receive_all(other, messages, size);
  EACH MPI_Ssend(FROM);
  wait_for_each(messages);
}

static void with_mprobe(int messages, int size) {
  EACH MPI_Isend(FROM, &requests[n]);
  EACH {
    MPI_Message message;
    MPI_Mprobe(other, 2 + n, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(INTO, &message, MPI_STATUS_IGNORE);
  }
  wait_for_each(messages);
}

typedef void Way(int messages, int size);

static double exchange(Way *way, int messages, int size, int repeats) {
  if (way == with_startall) EACH {
    MPI_Recv_init(INTO, other, 2 + n, WORLD, &requests[n]);
    MPI_Send_init(FROM, &requests[messages + n]);
  }
  double start = MPI_Wtime();
  for (int repeat = 0; repeat < repeats; repeat++) way(messages, size);
  double seconds = (MPI_Wtime() - start) / repeats;
  for (int n = 0; way == with_startall && n < 2 * messages; n++) MPI_Request_free(&requests[n]);
  return seconds;
}
