// Pans and zooms a drawing, by pointer and on request.

const [LEAST_SCALE, MOST_SCALE] = [0.02, 2.5];
const LEGIBLE_SCALE = 0.7;
const MARGIN = 16;
const DRAG_PIXELS = 4;

export class Viewport {
  x = 0;
  y = 0;
  scale = 1;

  constructor(canvas, scene) {
    Object.assign(this, { canvas, scene });
    canvas.addEventListener("pointerdown", (event) => this.#drag(event));
    canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  pan(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.scene.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
  }

  /** Zoom about a point of the canvas, by default its middle. */
  zoom(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    const ratio = clamp(this.scale * factor, LEAST_SCALE, MOST_SCALE) / this.scale;
    this.scale *= ratio;
    this.pan((x - this.x) * (1 - ratio), (y - this.y) * (1 - ratio));
  }

  /** Show all of a drawing. To stay `legible`, show only the top of a large one. */
  fit({ width, height }, { legible = false } = {}) {
    const { clientWidth, clientHeight } = this.canvas;
    const whole = Math.min(clientWidth / width, (clientHeight - MARGIN) / height);
    this.scale = clamp(whole, legible ? LEGIBLE_SCALE : LEAST_SCALE, 1.15);
    this.x = (clientWidth - width * this.scale) / 2;
    this.y = Math.max((clientHeight - MARGIN - height * this.scale) / 2, 0);
    this.pan(0, 0);
  }

  /** Move a box towards the middle, as far as the drawing reaches. */
  centre({ x, y, width, height }, drawing, coveredHeight) {
    this.scale = Math.max(this.scale, 0.9);
    const offset = (middle, whole, room) => {
      const spare = room - whole * this.scale;
      return spare > 0 ? spare / 2 : clamp(room / 2 - middle * this.scale, spare, 0);
    };
    this.x = offset(x + width / 2, drawing.width, this.canvas.clientWidth);
    this.y = offset(y + height / 2, drawing.height, this.canvas.clientHeight - coveredHeight);
    this.pan(0, 0);
  }

  /** Move no further than it takes to show a rectangle, or the start of a large one. */
  include({ x, y, width, height }, coveredHeight) {
    const shift = (start, size, room) =>
      Math.max(Math.min(0, room - MARGIN - start - size), MARGIN - start);
    const { clientWidth, clientHeight } = this.canvas;
    this.pan(
      shift(this.x + x * this.scale, width * this.scale, clientWidth),
      shift(this.y + y * this.scale, height * this.scale, clientHeight - coveredHeight),
    );
  }

  #drag(down) {
    if (down.button) return;
    const dragging = new AbortController();
    const listen = (type, listener) =>
      addEventListener(type, listener, { signal: dragging.signal });
    let last = down;
    listen("pointermove", (move) => {
      const [dx, dy] = [move.clientX - last.clientX, move.clientY - last.clientY];
      if (move.pointerId !== down.pointerId || (last === down && Math.hypot(dx, dy) < DRAG_PIXELS))
        return;
      this.canvas.setPointerCapture(move.pointerId); // So the drag does not end as a click on a box.
      this.pan(dx, dy);
      last = move;
    });
    for (const type of ["pointerup", "pointercancel"]) listen(type, () => dragging.abort());
  }

  #wheel(event) {
    const pixels = event.deltaMode ? 20 : 1;
    if (event.ctrlKey || event.metaKey) {
      const { left, top } = this.canvas.getBoundingClientRect();
      const factor = Math.exp(-clamp(event.deltaY * pixels, -25, 25) / 100);
      this.zoom(factor, event.clientX - left, event.clientY - top);
    } else if (document.activeElement === this.canvas) {
      this.pan(-event.deltaX * pixels, -event.deltaY * pixels);
    } else {
      return; // The page scrolls past a picture that is not in use.
    }
    event.preventDefault();
  }
}

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}
