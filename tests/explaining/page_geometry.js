// Reads the picture as a person would: by following its lines. Gives the edges between the closed boxes, and the texts that a
// line runs through.
() => {
  const sheet = document.getElementById("sheet").getScreenCTM().inverse();
  const mapper = (element) => {
    const matrix = sheet.multiply(element.getScreenCTM());
    return (x, y) => new DOMPoint(x, y).matrixTransform(matrix);
  };
  const areaOf = (element) => {
    const { x, y, width, height } = element.getBBox();
    const corner = mapper(element)(x, y);
    return { left: corner.x, top: corner.y, right: corner.x + width, bottom: corner.y + height };
  };
  const holds = ({ left, top, right, bottom }, { x, y }, slack) =>
    x > left - slack && x < right + slack && y > top - slack && y < bottom + slack;

  const paths = [...document.querySelectorAll(".edge")];
  const corners = [];
  const cornerAt = (point) => {
    const known = corners.find(({ x, y }) => Math.hypot(x - point.x, y - point.y) < 0.3);
    return known ?? corners[corners.push({ x: point.x, y: point.y, next: [] }) - 1];
  };
  for (const path of paths) {
    const toSheet = mapper(path);
    let [x, last] = [0, null];
    for (const command of path.getAttribute("d").match(/[MVC][^MVC]*/g)) {
      const numbers = command.slice(1).split(/[ ,]/).map(Number);
      x = numbers.at(-2) ?? x;
      const corner = cornerAt(toSheet(x, numbers.at(-1)));
      last?.next.push(corner);
      last = corner;
    }
  }

  const boxes = [...document.querySelectorAll(".box:not(.open)")].map((box) => ({
    name: box.querySelector(".handle").ariaLabel,
    frame: areaOf(box.querySelector(".frame")),
    withLabels: areaOf(box),
  }));
  const edges = boxes.flatMap((source) => {
    const reached = new Set(
      corners.filter((own) => own.y > source.frame.bottom - 1 && holds(source.withLabels, own, 0.5)),
    );
    reached.forEach((corner) => corner.next.forEach((next) => reached.add(next)));
    const arrives = (target) =>
      [...reached].some((own) => own.y < target.frame.top + 1 && holds(target.frame, own, 0.5));
    return boxes.filter(arrives).map((target) => [source.name, target.name]);
  });

  const points = paths.flatMap((path) => {
    const toSheet = mapper(path);
    const along = Array.from({ length: path.getTotalLength() / 8 }, (_, at) => path.getPointAtLength(8 * at));
    return along.map(({ x, y }) => toSheet(x, y));
  });
  const isCrossed = (area) => points.some((point) => holds(area, point, -1));
  const crossed = [...document.querySelectorAll("#sheet text")].filter((text) => isCrossed(areaOf(text)));
  return { boxes: boxes.map((box) => box.name), edges, crossed: crossed.map((text) => text.textContent) };
};
