#include "train/parameter_client.hpp"

#include <algorithm>

#include "lib/base/text.hpp"
#include "train/pending_call.hpp"
#include "train/train.grpc.pb.h"

namespace mlctl::train {
namespace {

// For each shard, where in `ids` its own are.
std::vector<std::vector<uint32_t>> deal(std::span<const uint64_t> ids, size_t shards) {
  std::vector<std::vector<uint32_t>> places(shards);
  for (uint32_t place = 0; place < ids.size(); ++place) places[shard_of(ids[place], shards)].push_back(place);
  return places;
}

template <class T>
void gather(std::span<const T> all, size_t width, std::span<const uint32_t> places, std::string& field) {
  T* out = make_values<T>(field, places.size() * width).data();
  for (const uint32_t place : places) out = std::copy_n(&all[place * width], width, out);
}

// Keeps the elements of a repeated field from step to step, and with them their memory.
template <class Message>
Message& element(google::protobuf::RepeatedPtrField<Message>& field, size_t index) {
  return std::cmp_less(index, field.size()) ? field[static_cast<int>(index)] : *field.Add();
}

}  // namespace

struct ParameterClient::Shard {
  std::string name;
  std::unique_ptr<v1::ParameterServer::Stub> stub;
  v1::ExchangeRequest request;
  v1::ExchangeReply reply;
  model::PerTable<std::vector<uint32_t>> places_pulled;
  std::optional<PendingCall> exchange;
};

ParameterClient::ParameterClient(const model::ModelSpec& spec, Peers peers, KeepWaiting keep_waiting)
    : tables_(spec.tables()),
      dense_(spec.dense_parameters()),
      peers_(std::move(peers)),
      keep_waiting_(std::move(keep_waiting)) {
  for (const std::string& address : peers_.addresses) {
    shards_.push_back(std::make_unique<Shard>(fmt::format("pserver {} at {}", shards_.size(), address),
                                              v1::ParameterServer::NewStub(rpc::connect(address))));
    *shards_.back()->request.mutable_fence() = peers_.fence;
  }
}

ParameterClient::~ParameterClient() = default;

Result<> ParameterClient::configure(v1::ConfigureRequest request) {
  *request.mutable_fence() = peers_.fence;
  for (size_t index = 0; index < shards_.size(); ++index) {
    request.set_shard(index);
    v1::Empty reply;
    MLCTL_TRY(PendingCall(shards_[index]->name, peers_.token, [&](auto* context, auto done) {
                shards_[index]->stub->async()->Configure(context, &request, &reply, std::move(done));
              }).wait(keep_waiting_));
  }
  return {};
}

void ParameterClient::begin_step(const model::Batch* trained, const model::Parameters& gradients,
                                 const model::Batch* next) {
  for (const auto& shard : shards_) {
    shard->exchange.reset();
    if (trained == nullptr) shard->request.clear_push();
    if (next == nullptr) shard->request.clear_pull();
  }
  if (trained != nullptr) add_push(*trained, gradients);
  if (next != nullptr) add_pull(*next, /*create=*/true);
  send_exchanges();
}

Result<> ParameterClient::read(const model::Batch& batch, model::Parameters& weights) {
  for (const auto& shard : shards_) {
    shard->exchange.reset();
    shard->request.clear_push();
  }
  add_pull(batch, /*create=*/false);
  send_exchanges();
  return end_step(weights);
}

void ParameterClient::add_push(const model::Batch& batch, const model::Parameters& gradients) {
  ++sequence_;
  for (const model::Table table : model::kTables) {
    const auto places = deal(batch.ids[table], shards_.size());
    for (size_t index = 0; index < shards_.size(); ++index) {
      v1::TableRows& rows = element(*shards_[index]->request.mutable_push()->mutable_tables(), table);
      rows.set_name(tables_[table].name);
      gather<uint64_t>(batch.ids[table], 1, places[index], *rows.mutable_ids());
      gather<float>(gradients.rows[table], tables_[table].width, places[index], *rows.mutable_values());
    }
  }
  for (size_t index = 0; index < shards_.size(); ++index) {
    v1::Push& push = *shards_[index]->request.mutable_push();
    push.set_incarnation(peers_.incarnation);
    push.set_sequence(sequence_);
    for (size_t i = 0; i < dense_.size(); ++i) {
      const Slice slice = slice_of(dense_[i].size(), index, shards_.size());
      v1::DenseSlice& out = element(*push.mutable_dense(), i);
      out.set_name(dense_[i].name);
      out.set_values(as_chars(std::span(gradients.dense).subspan(dense_[i].offset + slice.offset, slice.size)));
    }
  }
}

void ParameterClient::add_pull(const model::Batch& batch, bool create) {
  for (const model::Table table : model::kTables) {
    auto places = deal(batch.ids[table], shards_.size());
    rows_pulled_[table] = batch.ids[table].size();
    for (size_t index = 0; index < shards_.size(); ++index) {
      v1::TableRows& rows = element(*shards_[index]->request.mutable_pull()->mutable_tables(), table);
      rows.set_name(tables_[table].name);
      gather<uint64_t>(batch.ids[table], 1, places[index], *rows.mutable_ids());
      shards_[index]->places_pulled[table] = std::move(places[index]);
    }
  }
  for (const auto& shard : shards_) {
    v1::Pull& pull = *shard->request.mutable_pull();
    pull.set_create(create);
    for (size_t i = 0; i < dense_.size(); ++i) element(*pull.mutable_dense(), i) = dense_[i].name;
  }
}

void ParameterClient::send_exchanges() {
  for (const auto& owned : shards_) {
    Shard& shard = *owned;
    shard.exchange.emplace(shard.name, peers_.token, [&shard](auto* context, auto done) {
      shard.stub->async()->Exchange(context, &shard.request, &shard.reply, std::move(done));
    });
  }
}

Result<> ParameterClient::end_step(model::Parameters& weights) {
  for (size_t index = 0; index < shards_.size(); ++index) {
    std::optional<PendingCall>& exchange = shards_[index]->exchange;
    if (exchange) MLCTL_TRY(exchange->wait(keep_waiting_));
    if (shards_[index]->request.has_pull()) MLCTL_TRY(unpack(index, weights));
  }
  return {};
}

Result<> ParameterClient::unpack(size_t shard, model::Parameters& weights) const {
  const v1::ExchangeReply& reply = shards_[shard]->reply;
  const auto misfit = [&] {
    return failure(Code::LibraryMismatch, "the reply of {} does not fit the model", shards_[shard]->name);
  };
  if (std::cmp_not_equal(reply.tables_size(), tables_.size()) || std::cmp_not_equal(reply.dense_size(), dense_.size()))
    return misfit();

  for (const model::Table table : model::kTables) {
    const size_t width = tables_[table].width;
    const std::vector<uint32_t>& places = shards_[shard]->places_pulled[table];
    const auto values = values_in<float>(reply.tables(table).values());
    if (values.size() != places.size() * width) return misfit();
    weights.rows[table].resize(rows_pulled_[table] * width);
    for (size_t i = 0; i < places.size(); ++i)
      std::copy_n(&values[i * width], width, &weights.rows[table][places[i] * width]);
  }
  weights.dense.resize(dense_.back().offset + dense_.back().size());
  for (size_t i = 0; i < dense_.size(); ++i) {
    const Slice slice = slice_of(dense_[i].size(), shard, shards_.size());
    const auto values = values_in<float>(reply.dense(static_cast<int>(i)).values());
    if (values.size() != slice.size) return misfit();
    std::ranges::copy(values, weights.dense.data() + dense_[i].offset + slice.offset);
  }
  return {};
}

Result<> ParameterClient::scan(model::Table table, const RowSink& sink) {
  v1::ScanRequest request;
  *request.mutable_fence() = peers_.fence;
  request.set_table(tables_[table].name);
  for (const auto& shard : shards_) {
    v1::ScanReply reply;
    reply.set_next_cursor(0);
    while (reply.has_next_cursor()) {
      request.set_cursor(reply.next_cursor());
      MLCTL_TRY(PendingCall(shard->name, peers_.token, [&](auto* context, auto done) {
                  shard->stub->async()->Scan(context, &request, &reply, std::move(done));
                }).wait(keep_waiting_));
      MLCTL_TRY(sink(values_in<uint64_t>(reply.rows().ids()), values_in<float>(reply.rows().values())));
    }
  }
  return {};
}

}  // namespace mlctl::train
