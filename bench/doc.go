// Package bench measures the limiters beside their peers. It is a module of its
// own, so that users of the plugin never download the peers.
//
// Benchmarks are named Benchmark<Table>/<case>/<contender>, and this project's
// contender is "ours". The command in ./report turns them into tables.
package bench
