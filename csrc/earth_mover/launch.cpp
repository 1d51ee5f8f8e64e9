#include "earth_mover/arguments.h"
#include "launcher/entry.h"
#include "launcher/scratch.h"

namespace ops {
namespace {

OPS_MODULE(earth_mover_auction);
OPS_MODULE(earth_mover_match);

using Input = Floats<3>;
using Output = View<float, 3>;
using Bytes = View<uint8_t, 1>;

Party make_party(const Input& own, const Input& other, const Output& grad, const Output& weights) {
  Party party{};
  party.input = own;
  party.initial_stock = std::max<int64_t>(1, other.size[1] / own.size[1]);
  party.grad = grad;
  party.weights = weights;
  return party;
}

// How a party's sums are launched.
struct Sweep {
  const char* suffix;
  Launch shape;
};

// Gives a party its arrays.
Sweep arrange(const Gpu& gpu, Role role, Party& party, int64_t others, Scratch& space) {
  const int64_t batch = party.input.size[0], count = party.input.size[1];
  party.slots = ceil_div(count, kWarpSize) * kWarpSize;
  party.chunks = party.slots / chunk_size(role);
  party.points = space.take<WeightedPoint>(batch * party.slots);
  party.stock = space.take<float>(batch * party.slots);
  party.origin = space.take<int32_t>(batch * party.slots);
  party.boxes = space.take<Box>(batch * party.chunks);
  party.count = space.take<uint32_t>(batch);

  // A warp that shares should have a few chunks, and all the warps should run at once.
  const int64_t warps = ceil_div(count, owners_per_warp(role));
  const int64_t room = 32 * gpu.multiprocessors() / std::max<int64_t>(1, batch * warps);
  for (int parts = kMostParts; parts >= 2; parts /= 2) {
    if (parts <= std::min(room, others / chunk_size(1 - role) / 2))
      return {"_split", {batch * warps, parts * kWarpSize}};
  }
  return {"", {batch * ceil_div(warps, kAuctionWarps), kAuctionWarps * kWarpSize}};
}

void add_costs(Gpu& gpu, const SumArguments& args) {
  gpu.launch({earth_mover_auction, "add_costs"}, {args.totals.size[0], sort_threads(args.count)}, args);
}

// Without scratch space, a block runs each cloud's rounds. The totals may be absent.
void auction(Gpu& gpu, const Party& sources, const Party& sinks, const std::optional<Bytes>& scratch,
             const Floats<1>& totals) {
  const int64_t batch = sources.input.size[0], n = sources.input.size[1], m = sinks.input.size[1];
  AuctionArguments args{{sources, sinks}, nullptr, totals, {0, decay_in(0)}};
  const auto run = [&](const std::string& kernel, const Launch& shape) {
    gpu.launch({earth_mover_auction, kernel}, shape, args);
  };
  if (!scratch) {
    if (n + m > kMostWholePoints) throw std::length_error("clouds of this size need scratch space");
    return run("auction_whole", {batch, std::min(sort_threads(n * m / 4), kMostWholeThreads)});
  }

  Scratch space(*scratch);
  const Sweep by_source = arrange(gpu, kSources, args.parties[kSources], m, space);
  const Sweep by_sink = arrange(gpu, kSinks, args.parties[kSinks], n, space);
  const int64_t slots = args.parties[kSources].slots;
  args.costs = space.take<float>(batch * slots);
  // Dropping the full sinks pays once each multiprocessor has had about this many pairs since the last time.
  constexpr double kPairsBetweenDrops = 1 << 16;
  const double rounds_between_drops = kPairsBetweenDrops * gpu.multiprocessors() / (1.0 * batch * n * m);

  const auto sweep = [&](std::string kernel, const Sweep& how) { run(kernel + how.suffix, how.shape); };
  run("auction_open", {{batch, 2}, sort_threads(std::max(n, m))});
  sweep("auction_first_offers", by_source);
  for (int round = 0, last_drop = 0; round < kAuctionRounds; ++round) {
    args.round = {round, decay_in(round)};
    if (round - last_drop >= rounds_between_drops) {
      run("auction_drop_full", {batch, sort_threads(m)});
      last_drop = round;
    }
    sweep(sinks.grad.data ? "auction_accept_grad" : "auction_accept", by_sink);
    sweep(sources.grad.data ? "auction_settle_grad"
          : totals.data     ? "auction_settle_cost"
                            : "auction_settle",
          by_source);
  }
  if (totals.data) add_costs(gpu, {args.costs, n, slots, totals});
}

// The gradients are contiguous.
void match_cost(Gpu& gpu, Input a, Input b, std::optional<Bytes> scratch, Floats<1> totals,
                std::optional<Output> grad_a, std::optional<Output> grad_b) {
  auction(gpu, make_party(a, b, or_absent(grad_a), {}), make_party(b, a, or_absent(grad_b), {}), scratch,
          totals);
}

// `weights` is (B, rounds, N + M), for those of the sources and then those of the sinks.
void approx_match(Gpu& gpu, Input a, Input b, std::optional<Bytes> scratch, Output weights, Floats<3> match,
                  Floats<2> spare) {
  Output of_sinks = weights;
  of_sinks.data += a.size[1];
  auction(gpu, make_party(a, b, {}, weights), make_party(b, a, {}, of_sinks), scratch, {});
  const int64_t batch = a.size[0], across = ceil_div(a.size[1], kMatchThreads);
  const bool fills = batch * across * ceil_div(b.size[1], kMatchRows) >= 2 * gpu.multiprocessors();
  const int rows = fills ? kMatchRows : kMatchRows / 4;
  const Extent grid(across, std::min(ceil_div(b.size[1], rows), kMaxGridYZ), std::min(batch, kMaxGridYZ));
  gpu.launch({earth_mover_match, "expand_match"}, {grid, kMatchThreads},
             ExpandArguments{a, b, weights, of_sinks, match, spare, rows});
}

// The cost is symmetric, so the clouds may be in either order. The match's columns should be its denser axis.
void price_match(Gpu& gpu, Input of_rows, Input of_columns, Input match, View<float, 2> costs,
                 Floats<1> totals) {
  const uint32_t down = ceil_div(match.size[1], kMatchRows), across = ceil_div(match.size[2], kMatchThreads);
  const int64_t blocks = int64_t{down} * across;
  if (costs.size[1] != blocks) throw std::invalid_argument("there must be room for the cost of each block");
  const char* kernel = are_float32(of_rows, of_columns, match) ? "price_float32" : "price_any";
  gpu.launch({earth_mover_match, kernel}, {costs.numel(), kMatchThreads},
             PriceArguments{of_rows, of_columns, match, down, across, costs.data});
  add_costs(gpu, {costs.data, blocks, blocks, totals});
}

void pull_by_match(Gpu& gpu, Input a, Input b, Input match, Floats<3> grad_a, Floats<3> grad_b) {
  PullSide columns{a, b, match, grad_a}, rows{b, a, match, grad_b};
  std::swap(columns.match.size[1], columns.match.size[2]);
  std::swap(columns.match.stride[1], columns.match.stride[2]);
  if (match.stride[1] < match.stride[2]) std::swap(columns, rows);
  const int64_t column_blocks = ceil_div(columns.own.size[1], pulled_per_block(true));
  const Extent grid(column_blocks + ceil_div(rows.own.size[1], pulled_per_block(false)),
                    std::min(a.size[0], kMaxGridYZ));
  const char* kernel = rows.other.size[1] <= 2 * kMatchThreads ? "pull_short" : "pull_long";
  gpu.launch({earth_mover_match, kernel}, {grid, kMatchThreads}, PullArguments{columns, rows, column_blocks});
}

}  // namespace

OPS_ENTRY(match_cost);
OPS_ENTRY(approx_match);
OPS_ENTRY(price_match);
OPS_ENTRY(pull_by_match);

}  // namespace ops
