// Prefills a prompt and decodes one more token, then checks both against plain C.
// With no GPU, set NEREID_INTERPRET=1.
//
//   cc main.c $(pkg-config --cflags --libs nereid) -lm
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <nereid/nereid.h>

enum { PROMPT = 20, TOKENS = PROMPT + 1, Q_HEADS = 4, KV_HEADS = 2, HEAD_DIM = 64 };
static const double base = 500000;

// On the host. Random numbers stand in for the projections.
static double q[TOKENS][Q_HEADS][HEAD_DIM];
static double k[TOKENS][KV_HEADS][HEAD_DIM];
static double v[TOKENS][KV_HEADS][HEAD_DIM];
static double out[TOKENS][Q_HEADS][HEAD_DIM];

static void check(nereid_status status) {
  if (status == NEREID_OK) return;
  fprintf(stderr, "nereid: %s\n", nereid_last_error());
  exit(1);
}

// An engine would describe its own device memory instead.
typedef struct {
  nereid_buffer* buffer;
  nereid_tensor view;
} heads;

static heads upload(nereid_runtime* runtime, const double* values, int tokens, int count) {
  const int64_t shape[] = {tokens, count, HEAD_DIM};
  heads made;
  check(nereid_buffer_create(runtime, NEREID_F16, shape, 3, NULL, &made.buffer));
  check(nereid_buffer_write(made.buffer, values, tokens * count * HEAD_DIM));
  check(nereid_buffer_view(made.buffer, &made.view));
  return made;
}

// Runs the layer on the sequence's next tokens, which start at `first`.
static void step(nereid_runtime* runtime, nereid_paged_plan* plan, nereid_page_pool* pool,
                 nereid_sequence sequence, int first, int tokens) {
  const heads new_q = upload(runtime, *q[first], tokens, Q_HEADS);
  const heads new_k = upload(runtime, *k[first], tokens, KV_HEADS);
  const heads new_v = upload(runtime, *v[first], tokens, KV_HEADS);
  const heads result = upload(runtime, *out[first], tokens, Q_HEADS);

  nereid_paged_cache cache;
  nereid_paged_batch batch;
  check(nereid_page_pool_cache(pool, 0, &cache));
  check(nereid_page_pool_extend(pool, &(nereid_extension){sequence, tokens}, 1, &batch));

  const nereid_rope_args rotary = {
      .size = sizeof rotary, .positions = batch.positions, .base = base};
  const nereid_paged_args attention = {.size = sizeof attention,
                                       .q = new_q.view,
                                       .cache = cache,
                                       .block_table = batch.block_table,
                                       .lengths = batch.lengths,
                                       .out = result.view,
                                       .query_offsets = batch.query_offsets,
                                       .page_offsets = batch.page_offsets,
                                       .max_queries = tokens};
  const nereid_step_args args = {.size = sizeof args,
                                 .attention = &attention,
                                 .k = new_k.view,
                                 .v = new_v.view,
                                 .slots = batch.slots,
                                 .rotary = &rotary};
  check(nereid_attention_step(plan, &args, NULL));

  check(nereid_buffer_read(result.buffer, *out[first], tokens * Q_HEADS * HEAD_DIM));
  check(nereid_paged_plan_check(plan));
  nereid_buffer_destroy(new_q.buffer);
  nereid_buffer_destroy(new_k.buffer);
  nereid_buffer_destroy(new_v.buffer);
  nereid_buffer_destroy(result.buffer);
}

static void fill(double* head) {
  for (int i = 0; i < HEAD_DIM; ++i) head[i] = (rand() % 257 - 128) / 64.0;  // Exact in f16.
}

// The dot product of a rotated query and a rotated key depends only on their distance.
static double score(const double* query, const double* key, int distance) {
  const int half = HEAD_DIM / 2;
  double sum = 0;
  for (int i = 0; i < half; ++i) {
    const double angle = distance * pow(base, -(double)i / half);
    sum += cos(angle) * (query[i] * key[i] + query[i + half] * key[i + half]) +
           sin(angle) * (query[i] * key[i + half] - query[i + half] * key[i]);
  }
  return sum / sqrt(HEAD_DIM);
}

static int count_wrong(int token, int head) {
  const int kv_head = head / (Q_HEADS / KV_HEADS);
  double total = 0;
  double sums[HEAD_DIM] = {0};
  for (int key = 0; key <= token; ++key) {
    const double probability = exp(score(q[token][head], k[key][kv_head], token - key));
    total += probability;
    for (int i = 0; i < HEAD_DIM; ++i) sums[i] += probability * v[key][kv_head][i];
  }
  int wrong = 0;
  for (int i = 0; i < HEAD_DIM; ++i) wrong += !(fabs(out[token][head][i] - sums[i] / total) < 4e-3);
  return wrong;
}

int main(void) {
  for (int token = 0; token < TOKENS; ++token) {
    for (int head = 0; head < Q_HEADS; ++head) fill(q[token][head]);
    for (int head = 0; head < KV_HEADS; ++head) fill(k[token][head]);
    for (int head = 0; head < KV_HEADS; ++head) fill(v[token][head]);
  }

  const nereid_paged_shape shape = {.size = sizeof shape,
                                    .dtype = NEREID_F16,
                                    .q_heads = Q_HEADS,
                                    .kv_heads = KV_HEADS,
                                    .head_dim = HEAD_DIM};
  const nereid_page_pool_options room = {
      .size = sizeof room, .pages = 8, .max_length = TOKENS, .max_batch = 1, .max_tokens = PROMPT};
  nereid_runtime* runtime;
  nereid_device_info device;
  nereid_paged_plan* plan;
  nereid_page_pool* pool;
  nereid_sequence sequence;
  check(nereid_runtime_create(NULL, &runtime));
  check(nereid_runtime_device(runtime, NULL, &device));
  check(nereid_paged_plan_create(runtime, &shape, NULL, &plan));
  check(nereid_page_pool_create(runtime, &shape, &room, NULL, &pool));
  check(nereid_page_pool_allocate(pool, &sequence));

  step(runtime, plan, pool, sequence, 0, PROMPT);
  step(runtime, plan, pool, sequence, PROMPT, 1);

  nereid_page_pool_destroy(pool);
  nereid_paged_plan_destroy(plan);
  nereid_runtime_destroy(runtime);

  int wrong = 0;
  for (int token = 0; token < TOKENS; ++token) {
    for (int head = 0; head < Q_HEADS; ++head) wrong += count_wrong(token, head);
  }
  printf("Nereid %s on %s: %d of %d values are wrong\n", nereid_version(), device.name, wrong,
         TOKENS * Q_HEADS * HEAD_DIM);
  return wrong != 0;
}
