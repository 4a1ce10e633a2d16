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

    /// Takes the sequence's first tokens.
    pub fn prefill(&mut self, prompt: &[Token]) -> Result<Vec<f64>> {
        let step = self.begin(prompt)?;
        let args = FlashArgs {
            q: step.q.view,
            k: step.k.view,
            v: step.v.view,
            out: step.out.view,
            causal: true,
            query_offsets: step.batch.query_offsets,
            key_offsets: step.batch.query_offsets,
            ..Default::default()
        };
        check(unsafe { nereid_flash_attention(self.runtime.0, &args, STREAM) })?;
        self.finish(step)
    }

    pub fn decode(&mut self, token: &Token) -> Result<Vec<f64>> {
        let step = self.begin(std::slice::from_ref(token))?;
        let args = PagedArgs {
            q: step.q.view,
            cache: step.cache,
            block_table: step.batch.block_table,
            page_offsets: step.batch.page_offsets,
            lengths: step.batch.lengths,
            out: step.out.view,
            ..Default::default()
        };
        check(unsafe { nereid_paged_attention(self.plan.0, &args, STREAM) })?;
        self.finish(step)
    }

    /// Applies rotary to the new tokens, and appends them to the cache.
    fn begin(&mut self, tokens: &[Token]) -> Result<Step> {
        let extension = Extension { sequence: self.sequence, tokens: tokens.len() as i32 };
        let step = Step {
            q: self.upload(tokens, |token| token.q)?,
            k: self.upload(tokens, |token| token.k)?,
            v: self.upload(tokens, |token| token.v)?,
            out: self.upload(tokens, |_| [[0.0; HEAD_DIM]; Q_HEADS])?,
            cache: output(|to| unsafe { nereid_page_pool_cache(self.pool.0, 0, to) })?,
            batch: output(|to| unsafe { nereid_page_pool_extend(self.pool.0, &extension, 1, to) })?,
        };
        let rope = RopeArgs {
            q: step.q.view,
            k: step.k.view,
            positions: step.batch.positions,
            base: BASE,
            ..Default::default()
        };
        check(unsafe { nereid_rope(self.runtime.0, &rope, STREAM) })?;
        let append = AppendArgs {
            k: step.k.view,
            v: step.v.view,
            cache: step.cache,
            slots: step.batch.slots,
            ..Default::default()
        };
        check(unsafe { nereid_append(self.plan.0, &append, STREAM) })?;
        Ok(step)
    }

    fn finish(&mut self, step: Step) -> Result<Vec<f64>> {
        let count: i64 = step.out.view.shape[..3].iter().product();
        let mut values = vec![0.0; count as usize];
        check(unsafe { nereid_buffer_read(step.out.buffer.0, values.as_mut_ptr(), count) })?;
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

struct Step {
    q: Heads,
    k: Heads,
    v: Heads,
    out: Heads,
    cache: PagedCache,
    batch: PagedBatch,
}
