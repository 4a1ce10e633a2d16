//! Prefills a prompt and decodes one more token, then checks both against plain Rust.
//! With no GPU, set NEREID_INTERPRET=1.
use std::array::from_fn;

mod ffi;
mod layer;

const PROMPT: usize = 20;
const Q_HEADS: usize = 4;
const KV_HEADS: usize = 2;
const HEAD_DIM: usize = 64;
const BASE: f64 = 500_000.0;

type Head = [f64; HEAD_DIM];

pub struct Token {
    q: [Head; Q_HEADS],
    k: [Head; KV_HEADS],
    v: [Head; KV_HEADS],
}

/// Numbers that are exact in f16 stand in for the projections.
fn made_up_tokens(count: usize) -> Vec<Token> {
    let mut state = 1u32;
    let mut head = |_| {
        from_fn(|_| {
            state = state.wrapping_mul(69069).wrapping_add(1);
            f64::from(state >> 24) / 64.0 - 2.0
        })
    };
    (0..count)
        .map(|_| Token { q: from_fn(&mut head), k: from_fn(&mut head), v: from_fn(&mut head) })
        .collect()
}

/// The dot product of a rotated query and a rotated key depends only on their distance.
fn score(q: &Head, k: &Head, distance: usize) -> f64 {
    let half = HEAD_DIM / 2;
    let pair = |i: usize| {
        let (sin, cos) = (distance as f64 * BASE.powf(-(i as f64) / half as f64)).sin_cos();
        let j = i + half;
        cos * (q[i] * k[i] + q[j] * k[j]) + sin * (q[i] * k[j] - q[j] * k[i])
    };
    (0..half).map(pair).sum::<f64>() / (HEAD_DIM as f64).sqrt()
}

/// One head's output for the last of these tokens.
fn attend(tokens: &[Token], head: usize) -> Head {
    let q = &tokens[tokens.len() - 1].q[head];
    let kv_head = head / (Q_HEADS / KV_HEADS);
    let mut total = 0.0;
    let mut sums = [0.0; HEAD_DIM];
    for (distance, token) in tokens.iter().rev().enumerate() {
        let probability = score(q, &token.k[kv_head], distance).exp();
        total += probability;
        sums = from_fn(|i| sums[i] + probability * token.v[kv_head][i]);
    }
    sums.map(|sum| sum / total)
}

fn main() -> layer::Result<()> {
    let tokens = made_up_tokens(PROMPT + 1);
    let mut layer = layer::Layer::new(tokens.len() as i32)?;
    let out = [layer.step(&tokens[..PROMPT])?, layer.step(&tokens[PROMPT..])?].concat();

    let rows = 0..tokens.len() * Q_HEADS;
    let wanted = rows.flat_map(|row| attend(&tokens[..=row / Q_HEADS], row % Q_HEADS));
    let right = wanted.zip(&out).filter(|(wanted, &got)| (got - wanted).abs() < 4e-3).count();
    let wrong = out.len() - right;
    println!("Nereid {}: {wrong} of {} values are wrong", layer::version(), out.len());
    match wrong {
        0 => Ok(()),
        _ => Err("the output is wrong".into()),
    }
}
