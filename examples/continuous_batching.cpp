// Requests arrive, share a system prompt, and finish. Each step mixes chunks of prefill with
// decoding, in two launches for each layer. With no GPU, set NEREID_INTERPRET=1.
#include <algorithm>
#include <iostream>
#include <map>

#include "toy_model.hpp"

namespace example {
namespace {

constexpr int chunk = 32;
constexpr nereid::PagePoolSize size{
    .layers = layers, .pages = 32, .max_length = 128, .max_batch = 4, .max_tokens = 4 * chunk};

class Engine {
 public:
  void serve() {
    const nereid::SequenceId shared = pool_.allocate();
    forward({{shared, system_prompt}}, {0});

    std::map<int, nereid::SequenceId> running;  // By request.
    for (int step = 0, next = 0; next < std::ssize(requests) || !running.empty(); ++step) {
      for (; next < std::ssize(requests) && requests[next].arrival <= step; ++next) {
        running[next] = pool_.fork(shared);
      }
      std::vector<nereid::Extension> batch;
      std::vector<int> owners;
      for (const auto& [request, sequence] : running) {
        const int unread = requests[request].prompt - pool_.length(sequence);
        batch.push_back({sequence, std::clamp(unread, 1, chunk)});
        owners.push_back(request);
      }
      forward(batch, owners);

      const std::vector<double> out = out_.read();  // A real engine would sample here.
      for (std::size_t row = 0, end = 0; row < batch.size(); ++row) {
        end += batch[row].tokens * model.q_heads * model.head_dim;
        const int length = pool_.length(batch[row].sequence);
        std::cout << "step " << step << ": request " << owners[row] << " has " << length
                  << " tokens, and its output ends in " << out[end - 1] << '\n';
        if (length < requests[owners[row]].length) continue;
        pool_.free(batch[row].sequence);
        running.erase(owners[row]);
      }
    }
    pool_.free(shared);
    plan_.check();
    std::cout << pool_.free_pages() << " of " << size.pages << " pages are free\n";
  }

 private:
  void forward(const std::vector<nereid::Extension>& batch, const std::vector<int>& owners) {
    const nereid::PagedBatch step = pool_.extend(batch);
    const nereid::Tensor qkv = qkv_.view().slice(0, 0, step.slots.size(0));
    nereid::PagedArgs attention{.q = qkv.slice(1, 0, model.q_heads),
                                .cache = pool_.cache(0),
                                .block_table = step.block_table,
                                .lengths = step.lengths,
                                .out = out_.view().slice(0, 0, qkv.size(0)),
                                .query_offsets = step.query_offsets,
                                .page_offsets = step.page_offsets,
                                .shared_prefixes = true};
    nereid::find_shared_prefixes(plan_, attention);

    for (int layer = 0; layer < layers; ++layer) {
      project_batch(layer, batch, owners);
      attention.cache = pool_.cache(layer);
      nereid::attention_step(plan_,
                             {.attention = attention,
                              .k = qkv.slice(1, model.q_heads, model.q_heads + model.kv_heads),
                              .v = qkv.slice(1, model.q_heads + model.kv_heads, qkv_heads),
                              .slots = step.slots,
                              .rotary = nereid::RopeArgs{.positions = step.positions}});
    }
  }

  void project_batch(int layer, const std::vector<nereid::Extension>& batch,
                     const std::vector<int>& owners) {
    std::vector<double> values;
    for (std::size_t row = 0; row < batch.size(); ++row) {
      const int length = pool_.length(batch[row].sequence);
      for (int position = length - batch[row].tokens; position < length; ++position) {
        project(values, layer, owners[row], position);
      }
    }
    values.resize(qkv_.view().elements());
    qkv_.write(values);
  }

  nereid::Runtime runtime_;
  nereid::PagePool pool_{runtime_, model, size};
  nereid::PagedPlan plan_{runtime_, model};
  nereid::Buffer qkv_{runtime_, model.dtype, {size.max_tokens, qkv_heads, model.head_dim}};
  nereid::Buffer out_{runtime_, model.dtype, {size.max_tokens, model.q_heads, model.head_dim}};
};

}  // namespace
}  // namespace example

int main() try { example::Engine().serve(); } catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
