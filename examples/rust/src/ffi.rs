//! The part of `<nereid/nereid.h>` that the example uses.
use std::os::raw::{c_char, c_void};

pub type Status = i32;
pub type Stream = *mut c_void;
pub type Sequence = u64;

pub const F16: i32 = 1;

macro_rules! handles {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0]);
    )*};
}
handles!(Runtime, Buffer, PagedPlan, PagePool);

/// Declares a struct whose default is all zeros, but for a leading `size` if it is `sized`.
macro_rules! c_struct {
    (sized $name:ident { $($field:ident: $type:ty),* $(,)? }) => {
        #[repr(C)]
        pub struct $name { pub size: usize, $(pub $field: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { size: std::mem::size_of::<Self>(), ..unsafe { std::mem::zeroed() } }
            }
        }
    };
    ($name:ident { $($field:ident: $type:ty),* $(,)? }) => {
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name { $(pub $field: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                unsafe { std::mem::zeroed() }
            }
        }
    };
}

c_struct!(Tensor {
    data: *const c_void,
    dtype: i32,
    rank: i32,
    shape: [i64; 5],
    strides: *const i64,
});

c_struct!(sized RopeArgs {
    q: Tensor,
    k: Tensor,
    positions: Tensor,
    base: f64,
    frequencies: *const c_void,
    cos: Tensor,
    sin: Tensor,
    rotary_dim: i32,
    sections: [i32; 4],
    sections_interleaved: bool,
    interleaved: bool,
    inverse: bool,
    q_out: Tensor,
    k_out: Tensor,
    config: *const c_void,
});

c_struct!(sized PagedShape {
    dtype: i32,
    q_heads: i32,
    kv_heads: i32,
    head_dim: i32,
    page_size: i32,
    kv_dtype: i32,
    value_dim: i32,
    shared_prefixes: bool,
    ragged: bool,
    non_causal: bool,
    tree_mask: bool,
    batch_invariant: bool,
    strided: bool,
    scale: *const f64,
    scoring: *const c_void,
});

c_struct!(PagedCache { k: Tensor, v: Tensor });

c_struct!(sized PagedArgs {
    q: Tensor,
    cache: PagedCache,
    block_table: Tensor,
    lengths: Tensor,
    out: Tensor,
    lse: Tensor,
    scale: *const f64,
    scoring: *const c_void,
    scales: *const c_void,
    query_offsets: Tensor,
    page_offsets: Tensor,
    tree_mask: Tensor,
    non_causal: bool,
    shared_prefixes: bool,
    batch_invariant: bool,
    config: *const c_void,
    max_queries: i64,
});

c_struct!(sized StepArgs {
    attention: *const PagedArgs,
    k: Tensor,
    v: Tensor,
    slots: Tensor,
    rotary: *const RopeArgs,
    q_norm: Tensor,
    k_norm: Tensor,
    norm_eps: *const f64,
});

c_struct!(sized PagePoolOptions {
    layers: i32,
    pages: i32,
    max_length: i32,
    max_batch: i32,
    max_tokens: i32,
    sliding_window: i64,
});

c_struct!(Extension { sequence: Sequence, tokens: i32 });

c_struct!(PagedBatch {
    positions: Tensor,
    slots: Tensor,
    lengths: Tensor,
    query_offsets: Tensor,
    page_offsets: Tensor,
    block_table: Tensor,
});

extern "C" {
    pub fn nereid_version() -> *const c_char;
    pub fn nereid_last_error() -> *const c_char;

    pub fn nereid_runtime_create(options: *const c_void, runtime: *mut *mut Runtime) -> Status;
    pub fn nereid_runtime_destroy(runtime: *mut Runtime);

    pub fn nereid_buffer_create(
        runtime: *mut Runtime,
        dtype: i32,
        shape: *const i64,
        rank: i32,
        stream: Stream,
        buffer: *mut *mut Buffer,
    ) -> Status;
    pub fn nereid_buffer_destroy(buffer: *mut Buffer);
    pub fn nereid_buffer_view(buffer: *const Buffer, view: *mut Tensor) -> Status;
    pub fn nereid_buffer_write(buffer: *mut Buffer, values: *const f64, count: i64) -> Status;
    pub fn nereid_buffer_read(buffer: *const Buffer, values: *mut f64, count: i64) -> Status;

    pub fn nereid_paged_plan_create(
        runtime: *mut Runtime,
        shape: *const PagedShape,
        stream: Stream,
        plan: *mut *mut PagedPlan,
    ) -> Status;
    pub fn nereid_paged_plan_destroy(plan: *mut PagedPlan);
    pub fn nereid_paged_plan_check(plan: *mut PagedPlan) -> Status;
    pub fn nereid_attention_step(
        plan: *mut PagedPlan,
        args: *const StepArgs,
        stream: Stream,
    ) -> Status;

    pub fn nereid_page_pool_create(
        runtime: *mut Runtime,
        shape: *const PagedShape,
        options: *const PagePoolOptions,
        stream: Stream,
        pool: *mut *mut PagePool,
    ) -> Status;
    pub fn nereid_page_pool_destroy(pool: *mut PagePool);
    pub fn nereid_page_pool_cache(
        pool: *const PagePool,
        layer: i32,
        cache: *mut PagedCache,
    ) -> Status;
    pub fn nereid_page_pool_allocate(pool: *mut PagePool, sequence: *mut Sequence) -> Status;
    pub fn nereid_page_pool_extend(
        pool: *mut PagePool,
        extensions: *const Extension,
        count: i32,
        batch: *mut PagedBatch,
    ) -> Status;
}
