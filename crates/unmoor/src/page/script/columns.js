// Places the items of each row from left to right, so that edges are short and few cross.

/**
 * @typedef {object} Item A box, or the room that an edge needs to pass a row.
 * @property {number} x Its middle.
 * @property {number} width
 * @property {number} height
 * @property {number} row
 * @property {Pull[]} above
 * @property {Pull[]} below
 *
 * @typedef {{item: Item, offset: number}} Pull An edge, which is straight at `item.x + offset`.
 */

const GAP = 12;
/** How much more an edge resists bending between two lanes than at a box. */
const LANE_WEIGHT = 8;

/** @param {Item} item @param {Pull[]} pulls */
function wish(item, pulls) {
  let sum = 0;
  let weight = 0;
  for (const pull of pulls) {
    const own = item.height || pull.item.height ? 1 : LANE_WEIGHT;
    sum += own * (pull.item.x + pull.offset);
    weight += own;
  }
  return weight ? { item, x: sum / weight, weight } : { item, x: item.x, weight: 0.01 };
}

/**
 * Moves each item as near to its wish as its neighbours allow. Those in each other's way move as one block.
 * @param {ReturnType<typeof wish>[]} wishes
 */
function settle(wishes) {
  /** @type {{first: number, shift: number, weight: number}[]} */
  const blocks = [];
  let edge = 0;
  wishes.forEach(({ item, x, weight }, first) => {
    item.x = edge + item.width / 2;
    edge += item.width + GAP;
    let block = { first, shift: x - item.x, weight };
    for (let last = blocks.at(-1); last && last.shift > block.shift; last = blocks.at(-1)) {
      const both = last.weight + block.weight;
      block = {
        first: last.first,
        shift: (last.shift * last.weight + block.shift * block.weight) / both,
        weight: both,
      };
      blocks.pop();
    }
    blocks.push(block);
  });
  blocks.forEach(({ first, shift }, at) => {
    for (const { item } of wishes.slice(first, blocks[at + 1]?.first)) item.x += shift;
  });
}

/** @param {Item[]} row @param {(item: Item) => Pull[]} pullsOf @param {boolean} mayReorder */
function placeRow(row, pullsOf, mayReorder) {
  const wishes = row.map((item) => wish(item, pullsOf(item)));
  if (mayReorder) {
    wishes.sort((a, b) => a.x - b.x);
    wishes.forEach(({ item }, at) => (row[at] = item));
  }
  settle(wishes);
}

/** @param {Item[][]} rows */
export function assignColumns(rows) {
  const upwards = rows.toReversed();
  for (const row of rows) placeRow(row, (item) => item.above, true);
  for (const row of upwards) placeRow(row, (item) => item.below, true);
  for (const row of rows) placeRow(row, (item) => item.above, true);
  const bothWays = (/** @type {Item} */ item) => [...item.above, ...item.below];
  for (let round = 0; round < 4; round += 1) {
    for (const row of upwards) placeRow(row, bothWays, round === 0);
    for (const row of rows) placeRow(row, bothWays, false);
  }
}
