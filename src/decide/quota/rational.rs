//! Exact rational arithmetic, so that three thirds of 100 slots sum to 100 slots.

use std::{borrow::Cow, cmp::Ordering, iter::Sum, ops};

use num_integer::Integer;
use num_rational::BigRational;
use num_traits::{CheckedAdd, CheckedMul, CheckedSub, Signed, ToPrimitive, Zero};

/// A rational number with a positive denominator. Reduction is slow, so it is deferred until the
/// denominator exceeds [`REDUCE_THRESHOLD_BITS`].
#[derive(Clone, Debug)]
pub(super) enum Rational {
    Small(i128, i128),
    Big(Box<BigRational>),
}

const REDUCE_THRESHOLD_BITS: u64 = 1024;

impl Rational {
    pub const ZERO: Self = Self::Small(0, 1);
    pub const ONE: Self = Self::Small(1, 1);

    /// Returns the first continued-fraction convergent that equals `share`, in 0..=1, as an `f64`:
    /// 0.1 gives 1/10, and 0.3333333333333333 gives 1/3.
    pub fn from_share(share: f64) -> Self {
        const SCALE: i128 = 1 << 100;
        let (mut numer, mut denom) = ((share.clamp(0.0, 1.0) * SCALE as f64) as i128, SCALE);
        let (mut previous, mut current) = ((0, 1), (1, 0));
        loop {
            let (term, remainder) = numer.div_rem(&denom);
            (previous, current) =
                (current, (term * current.0 + previous.0, term * current.1 + previous.1));
            if remainder == 0 || current.0 as f64 / current.1 as f64 == share {
                return Self::Small(current.0, current.1);
            }
            (numer, denom) = (denom, remainder);
        }
    }

    pub fn is_zero(&self) -> bool {
        match self {
            Self::Small(numer, _) => *numer == 0,
            Self::Big(big) => big.is_zero(),
        }
    }

    /// Rounds down to a multiple of `step`.
    pub fn floor_to_multiple(&self, step: i128) -> i128 {
        let floor = match self {
            Self::Small(integer, 1) => *integer,
            Self::Small(numer, denom) => numer / denom,
            Self::Big(big) => big.to_integer().to_i128().unwrap_or(i128::MAX),
        };
        if step == 1 { floor } else { floor - floor % step }
    }

    /// For ordering and display only, never for computing an amount.
    pub fn to_f64(&self) -> f64 {
        match self {
            Self::Small(numer, denom) => *numer as f64 / *denom as f64,
            Self::Big(big) => big.to_f64().unwrap_or(f64::MAX),
        }
    }

    /// Reduces to lowest terms, which pays off for a value that is used often.
    pub fn reduced(self) -> Self {
        match self {
            Self::Small(numer, denom) => {
                let divisor = numer.gcd(&denom);
                Self::Small(numer / divisor, denom / divisor)
            }
            Self::Big(big) => Self::from_big(big.reduced()),
        }
    }

    /// Returns the smallest integers in the same ratios as `numbers`, if they fit in 128 bits. They
    /// keep later products small.
    pub fn to_integer_ratios<'a>(numbers: impl Iterator<Item = &'a Self>) -> Option<Vec<Self>> {
        let pairs: Vec<Pair> = numbers.map(Self::to_pair).collect::<Option<_>>()?;
        let divisor = pairs.iter().fold(0, |divisor, (numer, _)| numer.gcd(&divisor)).max(1);
        let multiple = pairs.iter().try_fold(1, |multiple: i128, (_, denom)| {
            multiple.checked_mul(denom / multiple.gcd(denom))
        })?;
        let integer = |(numer, denom): Pair| (numer / divisor).checked_mul(multiple / denom);
        pairs.into_iter().map(|pair| integer(pair).map(Self::from)).collect()
    }

    fn to_pair(&self) -> Option<Pair> {
        match self {
            Self::Small(numer, denom) => Some((*numer, *denom)),
            Self::Big(_) => None,
        }
    }

    fn to_big(&self) -> Cow<'_, BigRational> {
        match self {
            Self::Small(numer, denom) => {
                Cow::Owned(BigRational::new_raw((*numer).into(), (*denom).into()))
            }
            Self::Big(big) => Cow::Borrowed(big),
        }
    }

    fn from_big(big: BigRational) -> Self {
        match (big.numer().to_i128(), big.denom().to_i128()) {
            (Some(numer), Some(denom)) => Self::Small(numer, denom),
            _ => Self::Big(Box::new(big)),
        }
    }

    /// Applies `operator` in 128 bits, or in big integers if that overflows.
    fn apply(&self, operator: Operator, other: &Self) -> Self {
        let small = self.to_pair().zip(other.to_pair());
        if let Some((numer, denom)) =
            small.and_then(|((a, b), (c, d))| operator.apply_checked([&a, &b, &c, &d]))
        {
            return Self::Small(numer, denom);
        }
        let (left, right) = (self.to_big(), other.to_big());
        let parts = [left.numer(), left.denom(), right.numer(), right.denom()];
        let (numer, denom) = operator.apply_checked(parts).expect("big integers do not overflow");
        let result = BigRational::new_raw(numer, denom);
        Self::from_big(if result.denom().bits() > REDUCE_THRESHOLD_BITS {
            result.reduced()
        } else {
            result
        })
    }
}

/// A numerator and a denominator.
type Pair = (i128, i128);

#[derive(Clone, Copy)]
enum Operator {
    Add,
    Sub,
    Mul,
    Div,
}

impl Operator {
    /// Applies the operator to a/b and c/d. Returns `None` on overflow.
    fn apply_checked<T>(self, [a, b, c, d]: [&T; 4]) -> Option<(T, T)>
    where
        T: CheckedAdd + CheckedSub + CheckedMul + Integer + Clone,
    {
        let add_or_subtract = match self {
            Self::Add => T::checked_add,
            Self::Sub => T::checked_sub,
            Self::Mul => return a.checked_mul(c).zip(b.checked_mul(d)),
            Self::Div => return a.checked_mul(d).zip(b.checked_mul(c)),
        };
        // Sibling quotas share most denominator factors, so these cases keep a long sum small.
        if b == d {
            Some((add_or_subtract(a, c)?, b.clone()))
        } else if b > d && !d.is_one() && b.is_multiple_of(d) {
            Some((add_or_subtract(a, &c.checked_mul(&b.div_floor(d))?)?, b.clone()))
        } else {
            add_or_subtract(&a.checked_mul(d)?, &c.checked_mul(b)?).zip(b.checked_mul(d))
        }
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),+) => {$(
        impl ops::$operator for &Rational {
            type Output = Rational;

            fn $method(self, other: Self) -> Rational {
                self.apply(Operator::$operator, other)
            }
        }
    )+};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl<'a> Sum<&'a Rational> for Rational {
    fn sum<I: Iterator<Item = &'a Rational>>(terms: I) -> Self {
        terms.fold(Self::ZERO, |sum, term| &sum + term)
    }
}

impl From<i128> for Rational {
    fn from(integer: i128) -> Self {
        Self::Small(integer, 1)
    }
}

impl Ord for Rational {
    fn cmp(&self, other: &Self) -> Ordering {
        match self - other {
            Self::Small(numer, _) => numer.cmp(&0),
            Self::Big(big) => big.numer().signum().to_i8().unwrap_or(0).cmp(&0),
        }
    }
}

impl PartialOrd for Rational {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Rational {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Rational {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn from_share_returns_the_simplest_fraction() {
        for (share, numer, denom) in
            [(0.0, 0, 1), (1.0, 1, 1), (0.1, 1, 10), (1.0 / 3.0, 1, 3), (0.02736, 171, 6250)]
        {
            assert_eq!(Rational::from_share(share), Rational::Small(numer, denom), "{share}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn results_match_big_rational_despite_overflow(parts in any::<[(u128, u8); 4]>()) {
            let [a, b, c, d] = parts.map(|(bits, shift)| (bits >> 2 >> (shift % 126)) as i128 + 1);
            let (x, y) = (Rational::Small(a, b), Rational::Small(c, d));
            prop_assert_eq!((&x + &y).to_big().into_owned(), &*x.to_big() + &*y.to_big());
            prop_assert_eq!((&x * &y).to_big().into_owned(), &*x.to_big() * &*y.to_big());
            prop_assert_eq!(&(&(&x + &y) - &y), &x);
            prop_assert_eq!(&(&(&x * &y) / &y), &x);
            prop_assert_eq!(x.cmp(&y), x.to_big().cmp(&y.to_big()));
        }
    }
}
