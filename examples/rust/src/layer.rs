//! One attention layer for one sequence, as a safe type over the C API.
use std::ffi::CStr;
use std::ptr::{null, null_mut};

use crate::ffi::*;
use crate::{Head, Token, BASE, HEAD_DIM, KV_HEADS, Q_HEADS};

pub type Result<T> = std::result::Result<T, String>;

const STREAM: Stream = null_mut();

pub fn version() -> String {
    unsafe { CStr::from_ptr(nereid_version()) }.to_string_lossy().into()
}

fn check(status: Status) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(unsafe { CStr::from_ptr(nereid_last_error()) }.to_string_lossy().into()),
    }
}

/// Gives what a function writes to its last argument.
fn output<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Result<T> {
    let mut value = T::default();
    check(call(&mut value))?;
    Ok(value)
}

/// Handles may be dropped in any order.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    fn new(
        create: impl FnOnce(*mut *mut T) -> Status,
        destroy: unsafe extern "C" fn(*mut T),
    ) -> Result<Self> {
        let mut handle = null_mut();
        check(create(&mut handle))?;
        Ok(Self(handle, destroy))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        unsafe { self.1(self.0) }
    }
}

pub struct Layer {
    runtime: Owned<Runtime>,
    plan: Owned<PagedPlan>,
    pool: Owned<PagePool>,
    sequence: Sequence,
}

impl Layer {
    pub fn new(max_length: i32) -> Result<Self> {
        let shape = PagedShape {
            dtype: F16,
            q_heads: Q_HEADS as i32,
            kv_heads: KV_HEADS as i32,
            head_dim: HEAD_DIM as i32,
            ..Default::default()
        };
        let room = PagePoolOptions {
            pages: max_length / 16 + 1,
            max_length,
            max_batch: 1,
            max_tokens: max_length,
            ..Default::default()
        };
        unsafe {
            let runtime =
                Owned::new(|to| nereid_runtime_create(null(), to), nereid_runtime_destroy)?;
            let plan = Owned::new(
                |to| nereid_paged_plan_create(runtime.0, &shape, STREAM, to),
                nereid_paged_plan_destroy,
            )?;
            let pool = Owned::new(
                |to| nereid_page_pool_create(runtime.0, &shape, &room, STREAM, to),
                nereid_page_pool_destroy,
            )?;
            let sequence = output(|to| nereid_page_pool_allocate(pool.0, to))?;
            Ok(Self { runtime, plan, pool, sequence })
        }
    }

    /// Takes the sequence's next tokens: a prompt, or one token to decode.
    pub fn step(&mut self, tokens: &[Token]) -> Result<Vec<f64>> {
        let q = self.upload(tokens, |token| token.q)?;
        let k = self.upload(tokens, |token| token.k)?;
        let v = self.upload(tokens, |token| token.v)?;
        let out = self.upload(tokens, |_| [[0.0; HEAD_DIM]; Q_HEADS])?;
        let extension = Extension { sequence: self.sequence, tokens: tokens.len() as i32 };
        let batch: PagedBatch =
            output(|to| unsafe { nereid_page_pool_extend(self.pool.0, &extension, 1, to) })?;

        let rotary = RopeArgs { positions: batch.positions, base: BASE, ..Default::default() };
        let attention = PagedArgs {
            q: q.view,
            cache: output(|to| unsafe { nereid_page_pool_cache(self.pool.0, 0, to) })?,
            block_table: batch.block_table,
            lengths: batch.lengths,
            out: out.view,
            query_offsets: batch.query_offsets,
            page_offsets: batch.page_offsets,
            max_queries: tokens.len() as i64,
            ..Default::default()
        };
        let args = StepArgs {
            attention: &attention,
            k: k.view,
            v: v.view,
            slots: batch.slots,
            rotary: &rotary,
            ..Default::default()
        };
        check(unsafe { nereid_attention_step(self.plan.0, &args, STREAM) })?;

        let mut values = vec![0.0; tokens.len() * Q_HEADS * HEAD_DIM];
        let count = values.len() as i64;
        check(unsafe { nereid_buffer_read(out.buffer.0, values.as_mut_ptr(), count) })?;
        check(unsafe { nereid_paged_plan_check(self.plan.0) })?;
        Ok(values)
    }

    /// An engine would describe its own device memory instead.
    fn upload<const N: usize>(
        &self,
        tokens: &[Token],
        heads_of: fn(&Token) -> [Head; N],
    ) -> Result<Heads> {
        let shape = [tokens.len(), N, HEAD_DIM].map(|size| size as i64);
        let values: Vec<f64> = tokens.iter().flat_map(heads_of).flatten().collect();
        unsafe {
            let buffer = Owned::new(
                |to| nereid_buffer_create(self.runtime.0, F16, shape.as_ptr(), 3, STREAM, to),
                nereid_buffer_destroy,
            )?;
            check(nereid_buffer_write(buffer.0, values.as_ptr(), values.len() as i64))?;
            let view = output(|to| nereid_buffer_view(buffer.0, to))?;
            Ok(Heads { buffer, view })
        }
    }
}

struct Heads {
    buffer: Owned<Buffer>,
    view: Tensor,
}
