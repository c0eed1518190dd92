/* Rust has no `long double`. The operands come as bytes, which need not be aligned. */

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
