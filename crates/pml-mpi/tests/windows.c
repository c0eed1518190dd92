/* Each kind of window, under each kind of epoch. */

#include "transcript.h"

enum { COUNT = 4096 };

static MPI_Win window;
static int *memory;
/* Where each rank's memory starts, in the window's unit, and that unit. */
static MPI_Aint starts[64], unit;

static MPI_Aint at(int target, int index) { return starts[target] + index * (MPI_Aint)sizeof(int) / unit; }

static void say_memory(const char *what) {
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
    say("%s: %08x", what, digest(memory, COUNT * sizeof *memory));
    MPI_Win_unlock(rank, window);
    MPI_Barrier(WORLD);
}

static void fences(void) {
    static int out[COUNT], in[COUNT];
    MPI_Datatype columns, scattered;
    MPI_Type_vector(100, 3, 7, MPI_INT, &columns);
    MPI_Type_indexed(3, (int[]){200, 1, 99}, (int[]){1000, 3, 500}, MPI_INT, &scattered);
    MPI_Type_commit(&columns), MPI_Type_commit(&scattered);
    fill(out, sizeof out, rank), memset(in, 0, sizeof in);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    MPI_Put(out, 1, columns, right, at(right, 0), 1, scattered, window);
    MPI_Put(out, 1000, MPI_INT, left, at(left, 3000), 1000, MPI_INT, window);
    MPI_Put(out, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    MPI_Get(in, 1, scattered, left, at(left, 3000), 1, columns, window);
    for (int to = 0; to < size; to++) MPI_Accumulate(out, 1, scattered, to, at(to, 1500), 1, columns, MPI_BXOR, window);
    MPI_Type_free(&columns), MPI_Type_free(&scattered);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    say("got %08x", digest(in, sizeof in));
    say_memory("after fences");
}

static void neighbours(void) {
    MPI_Group all, from, to;
    MPI_Win_get_group(window, &all);
    MPI_Group_incl(all, 1, &left, &from), MPI_Group_incl(all, 1, &right, &to);
    for (int round = 0, is_over; round < 20; round++) {
        MPI_Win_post(from, 0, window);
        MPI_Win_start(to, 0, window);
        MPI_Accumulate(&round, 1, MPI_INT, right, at(right, 7), 1, MPI_INT, round % 3 ? MPI_SUM : MPI_REPLACE, window);
        MPI_Win_complete(window);
        if (round % 2) MPI_Win_wait(window);
        else do MPI_Win_test(window, &is_over); while (!is_over);
        if (round % 5 == 0) say("round %d leaves %d", round, memory[7]);
    }
    MPI_Group_free(&all), MPI_Group_free(&from), MPI_Group_free(&to);
}

/* Only the lock makes this addition atomic. */
static void locks(void) {
    for (int round = 0, count; round < 30; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&count, 1, MPI_INT, 0, at(0, 2900), 1, MPI_INT, window);
        MPI_Win_flush_local(0, window);
        count++;
        MPI_Put(&count, 1, MPI_INT, 0, at(0, 2900), 1, MPI_INT, window);
        MPI_Win_unlock(0, window);
    }
    say_memory("after locks");
}

static void atomics(void) {
    int one = 1, zero = 0, ticket, sum = 0, won, results[2];
    struct { double value; int index; } mine = {rank % 2, rank}, best;
    MPI_Request requests[3];
    MPI_Win_lock_all(0, window);
    for (int round = 0; round < 50; round++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_INT, 0, at(0, 2901), MPI_SUM, window);
        MPI_Win_flush(0, window);
        sum += ticket;
    }
    MPI_Compare_and_swap(&one, &zero, &won, MPI_INT, size - 1, at(size - 1, 2902), window);
    MPI_Accumulate(&mine, 1, MPI_DOUBLE_INT, 0, at(0, 2904), 1, MPI_DOUBLE_INT, MPI_MAXLOC, window);
    MPI_Win_flush_all(window);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &won, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, &best, 1, MPI_DOUBLE_INT, 0, at(0, 2904), 1, MPI_DOUBLE_INT, MPI_NO_OP, window);
    MPI_Rput(&rank, 1, MPI_INT, right, at(right, 2910), 1, MPI_INT, window, &requests[0]);
    MPI_Raccumulate(&size, 1, MPI_INT, right, at(right, 2911), 1, MPI_INT, MPI_SUM, window, &requests[1]);
    MPI_Rget_accumulate(&size, 1, MPI_INT, results, 1, MPI_INT, right, at(right, 2911), 1, MPI_INT, MPI_PROD, window, &requests[2]);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    MPI_Win_flush_all(window);
    MPI_Rget(results + 1, 1, MPI_INT, right, at(right, 2910), 1, MPI_INT, window, requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Win_unlock_all(window);
    say("tickets %d, losers %d, best %g at %d, fetched %d and %d", sum, won, best.value, best.index, results[0], results[1]);
    say_memory("after atomics");
}

static int forget(MPI_Win of, int key, void *value, void *argument) {
    (void)of, (void)key, (void)argument;
    say("forgets %s", (char *)value);
    return MPI_SUCCESS;
}

static void play(char *name) {
    char text[MPI_MAX_OBJECT_NAME];
    int key, found, *flavor, *own_unit;
    MPI_Aint *bytes;
    MPI_Win_set_name(window, name), MPI_Win_get_name(window, text, &found);
    MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &flavor, &found);
    MPI_Win_get_attr(window, MPI_WIN_SIZE, &bytes, &found);
    MPI_Win_get_attr(window, MPI_WIN_DISP_UNIT, &own_unit, &found);
    say("%s: flavor %d, %ld bytes in units of %ld", text, *flavor, *bytes, unit = *own_unit);
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, forget, &key, NULL);
    MPI_Win_set_attr(window, key, name), MPI_Win_free_keyval(&key);
    memset(memory, 0, COUNT * sizeof *memory);
    fences(), neighbours(), locks(), atomics();
}

int main(void) {
    static _Alignas(16) int own[COUNT];
    begin(MPI_THREAD_SINGLE);
    MPI_Win_create(memory = own, sizeof own, sizeof(int), MPI_INFO_NULL, WORLD, &window);
    play("created"), MPI_Win_free(&window);
    MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    play("allocated"), MPI_Win_free(&window);

    int *theirs;
    MPI_Win_allocate_shared(sizeof own, sizeof(int), MPI_INFO_NULL, WORLD, &memory, &window);
    play("shared");
    MPI_Win_shared_query(window, right, &(MPI_Aint){0}, &(int){0}, &theirs);
    say("the next is %td away, and has %08x", theirs - memory, digest(theirs, sizeof own));
    MPI_Win_free(&window);

    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_attach(window, memory = own, sizeof own);
    MPI_Get_address(own, &starts[rank]);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, starts, 1, MPI_AINT, WORLD);
    play("dynamic"), MPI_Win_detach(window, own), MPI_Win_free(&window);
    return end();
}
