#include <stdio.h>
#include <string.h>
#include <time.h>
static char sp[5*8<<15],pk[2][1<<18];
static double now(){struct timespec t;clock_gettime(CLOCK_MONOTONIC,&t);return t.tv_sec*1e6+t.tv_nsec/1e3;}
#define RUN(B,S,D) ({volatile long vs=S;long s=vs;double t=now();for(int r=0;r<300;r++){char*p=sp,*q=pk[0];_Pragma("GCC unroll 4")for(int i=0;i<(1<<18)/B;i++,p+=s,q+=B){if(D)__builtin_prefetch(p+s*D);memcpy(p,q,B);}asm volatile("":::"memory");p=sp,q=pk[1];_Pragma("GCC unroll 4")for(int i=0;i<(1<<18)/B;i++,p+=s,q+=B){if(D)__builtin_prefetch(p+s*D);memcpy(q,p,B);}asm volatile("":::"memory");}(now()-t)/300;})
int main(){memset(pk,1,sizeof pk);for(int k=0;k<3;k++)printf("vec %.0f %.0f %.0f %.0f sub %.0f %.0f %.0f\n",RUN(8,32,0),RUN(8,32,16),RUN(8,32,48),RUN(8,32,128),RUN(32,128,0),RUN(32,128,16),RUN(32,128,48));}
