// Canvas drawing: the video with its overlays, and the 3D figures.

const SIDE_COLORS = { left: "#ff9614", right: "#3cb4ff", middle: "#28dc96" };
const VIDEO_SIDE = 1280;
const MAX_FIGURES = 9;
const LABEL_CSS_PIXELS = 13;

function drawLine(context, [x0, y0], [x1, y1], color, width) {
  Object.assign(context, { strokeStyle: color, lineWidth: width, lineCap: "round" });
  context.beginPath();
  context.moveTo(x0, y0);
  context.lineTo(x1, y1);
  context.stroke();
}

function drawLimbs(context, limbs, points, width) {
  for (const [side, pairs] of Object.entries(limbs))
    for (const [a, b] of pairs)
      if (points[a] && points[b]) drawLine(context, points[a], points[b], SIDE_COLORS[side], width);
}

// Canvas pixels per CSS pixel, so that labels have the same size on any screen.
function getPixelRatio({ canvas }) {
  return Math.max(canvas.width / (canvas.clientWidth || canvas.width), canvas.height / (canvas.clientHeight || canvas.height));
}

function drawLabel(context, text, x, y, color = "#fff") {
  const size = LABEL_CSS_PIXELS * getPixelRatio(context);
  Object.assign(context, { font: `600 ${size}px system-ui, sans-serif`, textAlign: "center", fillStyle: "#000b" });
  const halfWidth = context.measureText(text).width / 2 + size / 3;
  x = Math.min(Math.max(x, halfWidth), context.canvas.width - halfWidth);
  y = Math.min(Math.max(y, 1.6 * size), context.canvas.height);
  context.fillRect(x - halfWidth, y - 1.6 * size, 2 * halfWidth, 1.4 * size);
  context.fillStyle = color;
  context.fillText(text, x, y - 0.55 * size);
}

function drawPolygon(context, fractions, label, color, fill) {
  const points = fractions.map(([x, y]) => [x * context.canvas.width, y * context.canvas.height]);
  Object.assign(context, { strokeStyle: color, fillStyle: fill, lineWidth: 1.5 * getPixelRatio(context) });
  context.beginPath();
  for (const point of points) context.lineTo(...point);
  context.closePath();
  context.fill();
  context.stroke();
  const centerX = points.reduce((sum, [x]) => sum + x, 0) / points.length;
  drawLabel(context, label, centerX, Math.max(...points.map(([, y]) => y)), color);
}

export function drawVideo(context, frame, image) {
  const scale = VIDEO_SIDE / Math.max(...frame.size);
  const [width, height] = frame.size.map((side) => side * scale);
  Object.assign(context.canvas, { width, height });
  if (image) context.drawImage(image, 0, 0, width, height);
  for (const mask of frame.masks) drawPolygon(context, mask, "masked", "#ccc", "#0009");
  frame.zones.forEach((zone, index) => drawPolygon(context, zone, frame.loads[index + 1].name, "#ffe066", "#ffe06618"));
  const showActivities = context.canvas.clientWidth / frame.people.length > 110;
  for (const { id, activity, box, keypoints } of frame.people) {
    const points = keypoints.map((point) => point && point.map((value) => value * scale));
    const lineWidth = Math.min(Math.max(((box[3] - box[1]) * scale) / 110, 1.5 * getPixelRatio(context)), 6);
    drawLimbs(context, frame.limbs, points, lineWidth);
    drawLabel(context, showActivities ? `${id} ${activity}` : `${id}`, ((box[0] + box[2]) / 2) * scale, box[1] * scale);
  }
}

// The tallest people in the image, each upright on a floor grid, seen from `azimuth` and `elevation` radians.
export function drawFigures(context, frame, { azimuth, elevation }) {
  const side = context.canvas.width;
  context.clearRect(0, 0, side, side);
  const getHeight = ({ box }) => box[3] - box[1];
  const people = frame.people.toSorted((a, b) => getHeight(b) - getHeight(a)).slice(0, MAX_FIGURES);
  const columnCount = Math.ceil(Math.sqrt(people.length));
  const rowCount = Math.ceil(people.length / columnCount);
  const scale = Math.min(side / columnCount / 1.7, side / rowCount / 2.6);
  const [cos, sin] = [Math.cos(azimuth), Math.sin(azimuth)];
  people.sort((a, b) => a.id - b.id).forEach(({ id, joints }, index) => {
    const originX = (side / columnCount) * ((index % columnCount) + 0.5);
    const originY = (side / rowCount) * (Math.floor(index / columnCount) + 0.5) + 0.85 * scale;
    const project = ([x, y, z]) => [
      originX + scale * (x * cos + y * sin),
      originY + scale * ((x * sin - y * cos) * Math.sin(elevation) - z * Math.cos(elevation)),
    ];
    for (const offset of [-0.6, -0.2, 0.2, 0.6]) {
      drawLine(context, project([offset, -0.6, 0]), project([offset, 0.6, 0]), "#464a52", 2);
      drawLine(context, project([-0.6, offset, 0]), project([0.6, offset, 0]), "#464a52", 2);
    }
    const floorZ = Math.min(...joints.map((joint) => joint[2])) - 0.07;
    const points = joints.map(([x, y, z]) => project([x, y, z - floorZ]));
    drawLimbs(context, frame.bones, points, Math.max(scale / 35, 3));
    drawLabel(context, String(id), originX, Math.min(...points.map((point) => point[1])) - 8);
  });
}
