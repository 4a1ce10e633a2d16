// Workloads files, as people and spreadsheets write them.
#include "tools/nereid/readers/workload_file.hpp"

#include "support/dtype.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

const std::string columns =
    "name,op,dtype,kv_dtype,q_heads,kv_heads,head_dim,causal,page_size,shared_prefix,sequences";
const std::string clean = columns +
                          "\nlong,flash,f16,f16,4,2,64,0,0,0,2x5:7"
                          "\nchat,paged,bf16,bf16,8,2,128,1,16,0,1x1:9 2x1:3\n";

std::vector<Workload> rows_of(const std::string& text) {
  return cli::parse_workloads("mine.csv", text).rows;
}

std::string summary_of(const std::string& text) {
  std::string all;
  for (const Workload& row : rows_of(text)) {
    all += fmt::format("{} {} {}/{} {}/{}x{} {} {} {} {}:{}; ", row.name, row.op, row.dtype,
                       row.kv_dtype, row.q_heads, row.kv_heads, row.head_dim, row.causal,
                       row.page_size, row.shared_prefix, row.batch(), row.sequences[0].keys);
  }
  return all;
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  REQUIRE(text.find(from) != std::string::npos);
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

/// A row of this operation with more columns.
Workload row_with(const std::string& op, const std::string& names, const std::string& cells) {
  return rows_of(fmt::format("{},{}\na,{},f16,,4,2,64,1,,,1x1:9,{}", columns, names, op, cells))
      .at(0);
}

TEST_SUITE_BEGIN("host");

TEST_CASE("workloads: a file reads alike, however it was saved") {
  const auto with = [](std::string_view from, std::string_view to) {
    return replaced(clean, from, to);
  };
  for (const std::string& text :
       {clean,
        with(",", ";"),
        with(",", "\t"),
        with(",", " , "),
        with("\n", "\r\n"),
        with("\n", "\r"),
        with("\n", ",,\n,,,\n"),
        "\xef\xbb\xbf" + clean,
        "sep=;\n" + with(",", ";"),
        "Our shapes, in March\n\n" + clean,
        with("name,op,", "Name,Operation,"),
        with("head_dim", "\"Head dim\""),
        with(",4,2,64,", ",4.0,+2,064,"),
        replaced(with(",", ";"), ";64;", ";64,0;"),
        with("f16,f16,4", "float16,,4"),
        with("bf16,bf16", "torch.bfloat16,auto"),
        with(",1,16,0,", ",TRUE,,,"),
        with(",0,0,0,", ",no,-,N/A,"),
        with("\nchat", "\n" + columns + "\nchat"),
        replaced(with("sequences", "sequences,notes"), "2x5:7", "2x5:7,\"one,\n\"\"two\"\"\"")}) {
    CAPTURE(text);
    CHECK(summary_of(text) ==
          "long flash f16/f16 4/2x64 false 16 0 2:7; "
          "chat paged bf16/bf16 8/2x128 true 16 0 3:9; ");
  }
}

TEST_CASE("workloads: every shape flag is a column") {
  const Workload step =
      row_with("step",
               "value_dim,strided,out_dtype,scale,window,soft-cap,alibi,sinks,mask,bias,packed,"
               "batch_invariant,tree,token_major,no_rotary,qk_norm,slots",
               "32,1,bf16,\"0,125\",0,30.5,1,1,1,fp32,1,1,1,1,1,1,0");
  const AttentionFeatures& features = step.features;
  CHECK(step.value_dim == 32);
  CHECK(features.out_dtype == Dtype::bf16);
  CHECK(features.scale == 0.125);
  CHECK(features.window == 0);
  CHECK(features.soft_cap == 30.5);
  CHECK(features.bias == Dtype::f32);
  for (const bool on : {features.strided, features.alibi, features.sinks, features.mask,
                        features.packed, features.batch_invariant, features.tree,
                        features.token_major, !step.step.rotary, step.step.norms, !step.step.slots})
    CHECK(on);

  for (const char* none : {"", "-1", "None"})
    CHECK(row_with("flash", "window", none).features.window == -1);
  CHECK(row_with("rope", "window,sinks,value_dim,rotary", "0,false,64,1").value_dim == 0);
}

TEST_CASE("workloads: a linear layer has its own columns, and needs no heads") {
  const LinearFeatures layer =
      rows_of(columns + ",inputs,outputs,bits,group_size,asymmetric,act_order,add_bias" +
              "\nup,linear,f16,,,,,,,,1x5:5,256,96,8,64,1,1,1")
          .at(0)
          .linear;
  CHECK((layer.inputs == 256 && layer.outputs == 96 && layer.bits == 8 && layer.group_size == 64));
  CHECK((layer.asymmetric && layer.act_order && layer.bias));
}

TEST_CASE("workloads: a wrong file is refused with the line and the cause") {
  const auto check_refused = [](const std::string& text, std::string_view line,
                                std::string_view cause) {
    check_error(ErrorCode::bad_file, {line, cause}, [&] { std::ignore = rows_of(text); });
  };
  const auto check_row = [&](const std::string& row, std::string_view cause) {
    check_refused(clean + row, "mine.csv:4", cause);
  };
  check_row("a,rope,f16,f16,2,1,6.4,0,0,0,1x5:5", "head_dim is '6.4'");
  check_row("a,paged,f16,f16,2,1,64,0,16,2.000,1x5:5", "shared_prefix is '2.000'");
  check_row("a,paged,f16,f16,2,1,64,0,16,\"2,000\",1x5:5", "shared_prefix is '2,000'");
  check_row("a,paged,f16,f16,2,1,64,0,0,0,1x5:5", "page_size is '0'");
  check_row("a,rope,f16,f16,,1,64,0,0,0,1x5:5", "q_heads is ''");
  check_row("a,rope,f16,f16,2,1,64,2,0,0,1x5:5", "causal is '2'");
  check_row("a,rope,f61,f16,2,1,64,0,0,0,1x5:5", "'f61'");
  check_row("a,rope,f16,f16,2,1,64,0,0,0,5:5", "COUNTxQUERIES:KEYS");
  check_row("a,rope,f16,f16,2,1,64,0,0,0,1x5:5,2x5:5", "12 cells");
  check_row("\"a,rope,f16", "never closes");
  check_refused(replaced(clean, "causal", "casual"), "mine.csv:1", "no column causal");
  check_refused(replaced(clean, "causal", "Name"), "mine.csv:1", "name is given twice");
  check_refused("a,rope,f16,f16,2,1,64,0,0,0,1x5:5\n" + clean, "mine.csv:2", "after the row");
  check_refused(replaced(clean, ",", "|"), "mine.csv", "commas, semicolons or tabs");
  check_refused(std::string("\xff\xfen\0a\0", 6), "mine.csv", "UTF-8");
  check_error(ErrorCode::bad_file, {"window does not apply to rope"},
              [] { std::ignore = row_with("rope", "window", "128"); });
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
