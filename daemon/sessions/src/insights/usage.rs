//! The counters that insights add up.

use std::iter::Sum;
use std::ops::AddAssign;

use format::cell::Cells;
use rusqlite::types::ValueRef;

/// Above any real count or price, and low enough that no sum of them overflows.
const ABSURD: f64 = 1e12;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub sessions: i64,
    pub messages: i64,
    pub tool_calls: i64,
    pub api_calls: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    pub cache_read_tokens: i64,
    pub cache_write_tokens: i64,
    pub reasoning_tokens: i64,
    pub estimated_cost: f64,
    pub actual_cost: f64,
    /// The part of the estimate for which there is no bill.
    pub unbilled_cost: f64,
}

impl Usage {
    /// Reads the columns that `sessions` and `session_model_usage` share.
    pub fn spent<'a>(cells: &mut Cells<impl Fn(&'static str) -> ValueRef<'a>>) -> Self {
        Self {
            api_calls: amount(cells, "api_call_count") as i64,
            input_tokens: amount(cells, "input_tokens") as i64,
            output_tokens: amount(cells, "output_tokens") as i64,
            cache_read_tokens: amount(cells, "cache_read_tokens") as i64,
            cache_write_tokens: amount(cells, "cache_write_tokens") as i64,
            reasoning_tokens: amount(cells, "reasoning_tokens") as i64,
            estimated_cost: amount(cells, "estimated_cost_usd"),
            actual_cost: amount(cells, "actual_cost_usd"),
            ..Self::default()
        }
    }

    /// The bill where there is one, and the estimate elsewhere.
    pub fn cost(&self) -> f64 {
        self.actual_cost + self.unbilled_cost
    }

    /// Reasoning tokens are part of the output already.
    pub fn total_tokens(&self) -> i64 {
        [self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens]
            .into_iter()
            .fold(0, i64::saturating_add)
    }

    /// What is left of each counter once `other` is accounted for.
    pub fn beyond(self, other: Self) -> Self {
        // Sums of prices differ in their last digits with the order of adding.
        self.combine(other, |a, b| (a - b).max(0), |a, b| if a - b > 1e-9 { a - b } else { 0.0 })
    }

    fn combine(self, other: Self, count: fn(i64, i64) -> i64, cost: fn(f64, f64) -> f64) -> Self {
        Self {
            sessions: count(self.sessions, other.sessions),
            messages: count(self.messages, other.messages),
            tool_calls: count(self.tool_calls, other.tool_calls),
            api_calls: count(self.api_calls, other.api_calls),
            input_tokens: count(self.input_tokens, other.input_tokens),
            output_tokens: count(self.output_tokens, other.output_tokens),
            cache_read_tokens: count(self.cache_read_tokens, other.cache_read_tokens),
            cache_write_tokens: count(self.cache_write_tokens, other.cache_write_tokens),
            reasoning_tokens: count(self.reasoning_tokens, other.reasoning_tokens),
            estimated_cost: cost(self.estimated_cost, other.estimated_cost),
            actual_cost: cost(self.actual_cost, other.actual_cost),
            unbilled_cost: cost(self.unbilled_cost, other.unbilled_cost),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, i64::saturating_add, |a, b| a + b);
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|usage| sum += usage);
        sum
    }
}

/// A count or a price. One that makes no sense is noted and counts as zero.
pub fn amount<'a>(
    cells: &mut Cells<impl Fn(&'static str) -> ValueRef<'a>>,
    column: &'static str,
) -> f64 {
    let number = cells.number(column).unwrap_or(0.0);
    if (0.0..ABSURD).contains(&number) {
        return number;
    }
    cells.unreadable.push(column);
    0.0
}
