use rustc_hash::FxHashMap;

use crate::{Dim, Symbol};

/// Beyond this many parts, a compound size becomes a plain unknown, so that long chains stay
/// linear.
const MAX_PARTS: usize = 8;

/// How a size follows from others. The parts are sorted.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Formula {
    Product(i64, Vec<Symbol>),
    Broadcast(Vec<Symbol>),
}

/// Makes symbols, and gives the same one to sizes that are computed alike.
#[derive(Default)]
pub struct Symbols {
    formulas: Vec<Option<Formula>>,
    by_formula: FxHashMap<Formula, Symbol>,
    equal_to: FxHashMap<Symbol, Symbol>,
    /// Whether the ops now being added always run, so that what they demand of sizes is true.
    pub unconditional: bool,
}

impl Symbols {
    /// A size that nothing is known about.
    pub fn fresh(&mut self) -> Dim {
        self.formulas.push(None);
        Dim::Symbol(Symbol(self.formulas.len() as u32 - 1))
    }

    /// That many unrelated sizes.
    pub fn fresh_shape(&mut self, rank: usize) -> Vec<Dim> {
        (0..rank).map(|_| self.fresh()).collect()
    }

    /// The given size, or a fresh one if it is unknown or negative.
    pub fn or_fresh(&mut self, size: Option<Dim>) -> Dim {
        size.filter(|size| !matches!(size, Dim::Known(..0)))
            .unwrap_or_else(|| self.fresh())
    }

    fn named(&mut self, formula: Formula) -> Dim {
        let next = Symbol(self.formulas.len() as u32);
        let symbol = *self.by_formula.entry(formula.clone()).or_insert(next);
        if symbol == next {
            self.formulas.push(Some(formula));
        }
        Dim::Symbol(symbol)
    }

    fn factors(&self, dims: &[Dim]) -> Option<(i64, Vec<Symbol>)> {
        let mut scale = 1i64;
        let mut symbols = Vec::new();
        for dim in dims {
            match *dim {
                Dim::Known(size) => scale = scale.checked_mul(size)?,
                Dim::Symbol(symbol) => match &self.formulas[symbol.0 as usize] {
                    Some(Formula::Product(factor, parts)) => {
                        scale = scale.checked_mul(*factor)?;
                        symbols.extend(parts);
                    }
                    _ => symbols.push(symbol),
                },
            }
        }
        symbols.sort();
        (symbols.len() <= MAX_PARTS).then_some((scale, symbols))
    }

    fn multiplied(&mut self, scale: i64, symbols: Vec<Symbol>) -> Dim {
        match (scale, &symbols[..]) {
            (0, _) | (_, []) => Dim::Known(scale),
            (1, &[symbol]) => Dim::Symbol(symbol),
            _ => self.named(Formula::Product(scale, symbols)),
        }
    }

    /// The product of sizes.
    pub fn product(&mut self, dims: &[Dim]) -> Dim {
        match self.factors(dims) {
            Some((scale, symbols)) => self.multiplied(scale, symbols),
            None => self.fresh(),
        }
    }

    /// One product of sizes over another, where it divides.
    pub fn quotient(&mut self, above: &[Dim], below: &[Dim]) -> Option<Dim> {
        let (scale, mut symbols) = self.factors(above)?;
        let (divisor, cancelled) = self.factors(below)?;
        for symbol in cancelled {
            symbols.remove(symbols.binary_search(&symbol).ok()?);
        }
        (scale.checked_rem(divisor)? == 0).then(|| self.multiplied(scale / divisor, symbols))
    }

    /// The sum of sizes.
    pub fn sum(&mut self, dims: &[Dim]) -> Dim {
        let terms: Vec<Dim> = dims
            .iter()
            .copied()
            .filter(|&dim| dim != Dim::Known(0))
            .collect();
        if let [only] = terms[..] {
            return only;
        }
        let total = terms
            .iter()
            .try_fold(0i64, |total, dim| total.checked_add(dim.known()?));
        total.map_or_else(|| self.fresh(), Dim::Known)
    }

    /// The size that two broadcast to, unless they clash.
    pub fn broadcast(&mut self, a: Dim, b: Dim) -> Option<Dim> {
        let pair = match (a, b) {
            _ if a == b => return Some(a),
            (Dim::ONE, other) | (other, Dim::ONE) => return Some(other),
            (Dim::Known(_), Dim::Known(_)) => return None,
            (known @ Dim::Known(_), _) | (_, known @ Dim::Known(_)) => return Some(known),
            (Dim::Symbol(a), Dim::Symbol(b)) => [a, b],
        };
        let mut parts = Vec::new();
        for symbol in pair {
            match &self.formulas[symbol.0 as usize] {
                Some(Formula::Broadcast(inner)) => parts.extend(inner),
                _ => parts.push(symbol),
            }
        }
        parts.sort();
        parts.dedup();
        Some(if parts.len() > MAX_PARTS {
            self.fresh()
        } else {
            self.named(Formula::Broadcast(parts))
        })
    }

    /// One size for two that an op needs to be equal, unless they clash.
    pub fn same(&mut self, a: Dim, b: Dim) -> Option<Dim> {
        match (a, b) {
            (Dim::Known(_), Dim::Known(_)) => (a == b).then_some(a),
            (known @ Dim::Known(_), _) | (_, known @ Dim::Known(_)) => Some(known),
            (Dim::Symbol(first), Dim::Symbol(second)) => {
                let first = self.representative(first);
                let second = self.representative(second);
                if self.unconditional && first != second {
                    self.equal_to.insert(first.max(second), first.min(second));
                }
                Some(a)
            }
        }
    }

    /// The oldest symbol that the model needs to be equal to this one. Only names rest on this: the
    /// op that makes the demand may be simplified away.
    pub fn representative(&mut self, mut symbol: Symbol) -> Symbol {
        while let Some(&older) = self.equal_to.get(&symbol) {
            // Halving the way keeps it short, however many inputs share a size.
            let oldest = self.equal_to.get(&older).copied().unwrap_or(older);
            self.equal_to.insert(symbol, oldest);
            symbol = oldest;
        }
        symbol
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flattened_size_unflattens_to_its_symbol() {
        let mut symbols = Symbols::default();
        let batch = symbols.fresh();
        let time = symbols.fresh();
        let rows = symbols.product(&[batch, time, Dim::Known(6)]);
        assert_eq!(
            symbols.quotient(&[rows], &[Dim::Known(2), time, Dim::Known(3)]),
            Some(batch)
        );
        assert_eq!(symbols.quotient(&[rows], &[Dim::Known(4)]), None);
        assert_eq!(symbols.quotient(&[rows], &[Dim::Known(0)]), None);
    }

    #[test]
    fn two_unknown_sizes_broadcast_to_a_third_since_either_may_be_one() {
        let mut symbols = Symbols::default();
        let a = symbols.fresh();
        let b = symbols.fresh();
        let both = symbols.broadcast(a, b).unwrap();
        assert!(both != a && both != b);
        assert_eq!(symbols.broadcast(b, both), Some(both));
        assert_eq!(symbols.broadcast(Dim::Known(2), Dim::Known(3)), None);
    }
}
