#include "transcript.h"

enum { LONG = 300000 };
static char out[LONG], in[LONG];

static void send_modes(int length) {
    __typeof__(MPI_Send) *blocking[] = {MPI_Send, MPI_Ssend, MPI_Bsend, PMPI_Rsend};
    __typeof__(MPI_Isend_c) *immediate[] = {MPI_Isend_c, MPI_Issend_c, MPI_Ibsend_c, MPI_Irsend_c};
    __typeof__(MPI_Send_init) *persistent[] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
    for (int mode = 0; mode < 4; mode++) {
        MPI_Request receive, lasting, send = MPI_REQUEST_NULL;
        MPI_Recv_init(in, LONG, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &receive);
        persistent[mode](out, length, MPI_BYTE, right, mode, WORLD, &lasting);
        for (int form = 0; form < 4; form++) {
            MPI_Status status;
            fill(out, length, rank + 10 * mode + 100 * form);
            MPI_Start(&receive);
            MPI_Barrier(WORLD);
            if (form == 0) blocking[mode](out, length, MPI_BYTE, right, mode, WORLD);
            if (form == 1) immediate[mode](out, length, MPI_BYTE, right, mode, WORLD, &send);
            if (form >= 2) MPI_Startall(1, &lasting);
            MPI_Wait(&receive, &status);
            MPI_Wait(form >= 2 ? &lasting : &send, MPI_STATUS_IGNORE);
            say_status("mode", &status);
            say("%x", digest(in, length));
        }
        MPI_Request_free(&receive);
        MPI_Request_free(&lasting);
    }
}

static void exchanges(int length) {
    MPI_Status status;
    MPI_Request request;
    fill(out, length, rank);
    MPI_Sendrecv(out, length, MPI_BYTE, right, 1, in, LONG, MPI_BYTE, left, 1, WORLD, &status);
    say_status("sendrecv", &status);
    MPI_Sendrecv_replace(in, length, MPI_BYTE, right, 2, left, 2, WORLD, &status);
    say_status("replace", &status);
    MPI_Isendrecv(in, length, MPI_BYTE, right, 3, out, LONG, MPI_BYTE, left, 3, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Isendrecv_replace(out, length, MPI_BYTE, right, 4, left, 4, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    say("%x %x", digest(in, length), digest(out, length));
}

static void probes(int length) {
    MPI_Request requests[3];
    MPI_Message first, second;
    MPI_Status status;
    int found;
    fill(out, length, rank);
    for (int tag = 0; tag < 2; tag++) MPI_Isend(out, length, MPI_BYTE, right, tag, WORLD, &requests[tag]);
    MPI_Probe(left, 1, WORLD, &status);
    say_status("probe", &status);
    MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &first, &status);
    say_status("mprobe", &status);
    do MPI_Improbe(left, MPI_ANY_TAG, WORLD, &found, &second, &status);
    while (!found);
    MPI_Iprobe(left, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, LONG, MPI_BYTE, &second, &status);
    say_status("mrecv", &status);
    MPI_Imrecv(in, LONG, MPI_BYTE, &first, &requests[2]);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    say("hidden %d, used %d, %x", !found, first == MPI_MESSAGE_NULL, digest(in, length));
    MPI_Barrier(WORLD);
}

static void nobody(void) {
    MPI_Status status;
    MPI_Message message;
    MPI_Recv(NULL, 0, MPI_DATATYPE_NULL, MPI_PROC_NULL, 1, WORLD, &status);
    say_status("nobody", &status);
    MPI_Sendrecv(NULL, 0, MPI_DATATYPE_NULL, right, 1, NULL, 0, MPI_DATATYPE_NULL, left, 1, WORLD, &status);
    say_status("nothing", &status);
    MPI_Mprobe(MPI_PROC_NULL, 1, WORLD, &message, &status);
    say("no message %d", message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(in, 1, MPI_BYTE, &message, &status);
    say_status("mrecv", &status);
}

/* Messages to ourselves decide which requests have finished. */
static void completions(void) {
    MPI_Request requests[7] = {[6] = MPI_REQUEST_NULL};
    MPI_Status statuses[7];
    int values[6], indices[7], flag, index, count;
    for (int tag = 0; tag < 6; tag++) MPI_Irecv(&values[tag], 1, MPI_INT, 0, tag, MPI_COMM_SELF, &requests[tag]);
    requests[0] = MPI_Request_fromint(MPI_Request_toint(requests[0]));
    MPI_Testany(7, requests, &index, &flag, statuses);
    MPI_Testsome(7, requests, &count, indices, statuses);
    say("none: %d %d %d", flag, index, count);

    MPI_Ssend(&rank, 1, MPI_INT, 0, 2, MPI_COMM_SELF);
    do MPI_Request_get_status(requests[2], &flag, statuses);
    while (!flag);
    say_status("looked", statuses);
    MPI_Request_get_status_any(7, requests, &index, &flag, statuses);
    MPI_Request_get_status_some(7, requests, &count, indices, statuses);
    MPI_Testall(7, requests, &flag, statuses);
    say("one: %d %d %d, all %d, kept %d", index, count, indices[0], flag, requests[2] != MPI_REQUEST_NULL);
    MPI_Waitany(7, requests, &index, statuses);
    say_status("any", statuses);

    MPI_Ssend(&rank, 1, MPI_INT, 0, 4, MPI_COMM_SELF);
    MPI_Waitsome(7, requests, &count, indices, statuses);
    say("some: %d %d", count, indices[0]);

    MPI_Cancel(&requests[5]);
    do MPI_Test(&requests[5], &flag, statuses);
    while (!flag);
    MPI_Test_cancelled(statuses, &flag);
    say("cancelled %d", flag);

    MPI_Request_free(&requests[3]);
    for (int tag = 3; tag >= 0; tag--)
        if (tag != 2) MPI_Ssend(&tag, 1, MPI_INT, 0, tag, MPI_COMM_SELF);
    do MPI_Request_get_status_all(7, requests, &flag, statuses);
    while (!flag);
    MPI_Waitall(7, requests, statuses);
    for (int i = 0; i < 7; i++) say_status("all", &statuses[i]);
    MPI_Waitany(7, requests, &index, statuses);
    MPI_Waitsome(7, requests, &count, indices, statuses);
    say("inactive: %d %d; values %d %d %d", index, count, values[0], values[1], values[3]);
}

static int query(void *name, MPI_Status *status) {
    say("query %s", (char *)name);
    MPI_Status_set_source(status, 7);
    MPI_Status_set_tag(status, 8);
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements(status, MPI_INT, 9);
}

static int release(void *name) { return say("free %s", (char *)name), MPI_SUCCESS; }
static int cancel(void *name, int complete) { return say("cancel %s %d", (char *)name, complete), MPI_SUCCESS; }

static void generalized(void) {
    MPI_Request request;
    MPI_Status status;
    int flag;
    MPI_Grequest_start(query, release, cancel, "ours", &request);
    MPI_Test(&request, &flag, &status);
    say("finished %d", flag);
    MPI_Cancel(&request);
    MPI_Grequest_complete(request);
    MPI_Wait(&request, &status);
    say_status("generalized", &status);
}

int main(void) {
    static char pool[4 * (LONG + MPI_BSEND_OVERHEAD)];
    void *detached;
    int bytes, lengths[] = {0, 8, 5000, LONG};
    begin(MPI_THREAD_SINGLE);
    MPI_Buffer_attach(pool, sizeof pool);
    for (int i = 0; i < LENGTH(lengths); i++) send_modes(lengths[i]), exchanges(lengths[i]), probes(lengths[i]);
    MPI_Buffer_detach(&detached, &bytes);
    say("detached %d %d", detached == pool, bytes);
    nobody();
    completions();
    generalized();
    return end();
}
