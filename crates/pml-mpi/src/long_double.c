/* Rust has no `long double`. The operands come as bytes, which need not be aligned. */

#include <float.h>
#include <string.h>

_Static_assert(sizeof(long double) == 16, "the predefined datatypes assume this size");

static long double load(const void *bytes)
{
    long double value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

void pml_long_double_apply(void *left, char operation, const void *right)
{
    long double a = load(left), b = load(right);
    a = operation == '+' ? a + b : operation == '-' ? a - b : a * b;
    memcpy(left, &a, sizeof a);
}

int pml_long_double_less(const void *left, const void *right)
{
    return load(left) < load(right);
}

#if LDBL_MANT_DIG == 113
typedef long double quadruple;
#else
typedef __float128 quadruple;
#endif

void pml_long_double_to_quadruple(void *bytes)
{
    quadruple value = load(bytes);
    memcpy(bytes, &value, sizeof value);
}

void pml_long_double_from_quadruple(void *bytes)
{
    quadruple value;
    memcpy(&value, bytes, sizeof value);
    long double narrow = value;
    memset(bytes, 0, sizeof narrow);
    memcpy(bytes, &narrow, LDBL_MANT_DIG == 64 ? 10 : sizeof narrow);
}
