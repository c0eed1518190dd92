//! `MPI_Dims_create`: the factors that are closest together.

use std::ffi::c_int;

use super::volume;
use crate::abi::*;
use crate::arguments::Array;
use crate::export::export;
use crate::failure::{ensure, failure};

/// A search through the ways of writing a number as `count` factors, from the largest down.
struct Search {
    divisors: Vec<c_int>,
    count: usize,
    chosen: Vec<c_int>,
    /// The factors above 1, and the difference between the largest and the smallest of all.
    best: (Vec<c_int>, c_int),
}

impl Search {
    fn go_on(&mut self, rest: c_int) {
        let left = (self.count - self.chosen.len()) as u32;
        if rest == 1 {
            let smallest = self.chosen.last().filter(|_| left == 0).unwrap_or(&1);
            let spread = self.chosen.first().unwrap_or(&1) - smallest;
            // Of two that are as close, the one whose small factors are larger wins.
            let upwards = |factors: &[c_int]| (factors.len(), Vec::from_iter(factors.iter().rev().copied()));
            if spread < self.best.1
                || (spread == self.best.1 && upwards(&self.chosen) > upwards(&self.best.0))
            {
                self.best = (self.chosen.clone(), spread);
            }
            return;
        }
        for index in 0..self.divisors.len() {
            let (factor, most) = (self.divisors[index], self.chosen.last().copied().unwrap_or(rest));
            // To do as well, every later factor would have to be this large.
            let least = (self.chosen.first().unwrap_or(&factor) - self.best.1).max(1);
            if left == 0 || factor > most || least.saturating_pow(left - 1) > rest / factor {
                break;
            }
            if rest % factor == 0 && factor.saturating_pow(left) >= rest {
                self.chosen.push(factor);
                self.go_on(rest / factor);
                self.chosen.pop();
            }
        }
    }
}

/// Those above 1, from the largest.
fn balanced_factors(number: c_int, count: usize) -> Vec<c_int> {
    let small = (1..=number.isqrt()).filter(|divisor| number % divisor == 0);
    let mut divisors: Vec<c_int> =
        small.flat_map(|divisor| [divisor, number / divisor]).filter(|&divisor| divisor > 1).collect();
    divisors.sort_unstable();
    let mut search = Search { divisors, count, chosen: Vec::new(), best: (vec![number], number) };
    search.go_on(number);
    search.best.0
}

export! {
    fn Dims_create(ranks: c_int, dimensions: c_int, sizes: Array<c_int>) {
        ensure!(ranks > 0, ERR_ARG, "a grid cannot have {ranks} ranks");
        ensure!(dimensions >= 0, ERR_DIMS, "a grid cannot have {dimensions} dimensions");
        let sizes = sizes.write(dimensions)?;
        let fixed: Vec<c_int> = sizes.iter().copied().filter(|&size| size != 0).collect();
        let free = sizes.len() - fixed.len();
        let fixed = volume(&fixed).filter(|&fixed| ranks % fixed == 0 && (free > 0 || fixed == ranks));
        let fixed = fixed.ok_or_else(|| failure!(ERR_DIMS, "no grid of {sizes:?} has {ranks} ranks"))?;
        let mut factors = balanced_factors(ranks / fixed, free).into_iter();
        sizes.iter_mut().filter(|size| **size == 0).for_each(|size| *size = factors.next().unwrap_or(1));
        Ok(())
    }
}
