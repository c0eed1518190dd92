// The bytes that the standard fixes. MPICH 5.0 fails on some of these types, so it is no reference here.
#include "scenario.h"

#include <complex.h>

#define EXTERNAL(T, type, bytes, ...)                                           \
    {                                                                           \
        static T values[2] = {__VA_ARGS__}, back[2];                            \
        char packed[64];                                                        \
        MPI_Aint length, written = 0, read = 0;                                 \
        MPI_Pack_external_size("external32", 2, type, &length);                 \
        MPI_Pack_external("external32", values, 2, type, packed, length, &written); \
        CHECK(written == sizeof bytes - 1 && written == length && !memcmp(packed, bytes, written)); \
        MPI_Unpack_external("external32", packed, length, &read, back, 2, type); \
        CHECK(read == length && !memcmp(values, back, sizeof back));            \
    }

int main(void) {
    typedef struct { char letter; float number; short pair[2]; } Mixed;
    typedef struct { long value; int index; } Located;
    MPI_Datatype mixed;
    start(MPI_THREAD_SINGLE);
    MPI_Type_create_struct(3, (int[]){1, 1, 2}, (MPI_Aint[]){0, 4, 8}, (MPI_Datatype[]){MPI_CHAR, MPI_FLOAT, MPI_SHORT}, &mixed);
    MPI_Type_commit(&mixed);
    EXTERNAL(long, MPI_LONG, "\xff\xff\xff\xfe" "\1\2\3\4", -2, 0x01020304)
    EXTERNAL(unsigned long, MPI_UNSIGNED_LONG, "\xff\xff\xff\xfe" "\0\0\0\1", 0xfffffffe, 1)
    EXTERNAL(float complex, MPI_C_COMPLEX, "\x3f\xc0\0\0\x3f\x80\0\0" "\xc0\0\0\0\0\0\0\0", 1.5 + I, -2)
    EXTERNAL(Located, MPI_LONG_INT, "\0\0\0\1\0\0\0\2" "\0\0\0\3\0\0\0\4", {1, 2}, {3, 4})
    EXTERNAL(Mixed, mixed, "x\x3f\x80\0\0\0\1\xff\xff" "y\xc0\0\0\0\0\2\1\0", {'x', 1, {1, -1}}, {'y', -2, {2, 256}})
    EXTERNAL(long double, MPI_LONG_DOUBLE, "\x3f\xff\0\0\0\0\0\0\0\2\0\0\0\0\0\0" "\xc0\0\x80\0\0\0\0\0\0\0\0\0\0\0\0\0", 1 + 0x1p-63L, -3)
    return MPI_Finalize();
}
