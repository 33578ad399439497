// Sorts records that it keeps in its heap.
const records = Array.from({ length: 900_000 }, (_, id) => ({ id, name: `record-${(id * 7919) % 1_000_003}` }));
records.sort((one, other) => (one.name < other.name ? -1 : 1));
process.stdout.write(records.slice(0, 20_000).map((each) => each.name).join("\n"), () => records.length);
