// One NiiVue serves all analyses, because a browser allows only a few WebGL canvases. It moves to the
// viewer that is in sight. Places and values are read from each image's own grid, and need no WebGL.
const stage = Object.assign(document.createElement("div"), { className: "stage" });
const canvas = stage.appendChild(document.createElement("canvas"));
const template = document.getElementById("template").textContent;
const nv = new niivue.Niivue({
  isColorbar: true,
  isNearestInterpolation: true,
  showAllOrientationMarkers: true,
  multiplanarShowRender: niivue.SHOW_RENDER.NEVER,
  dragAndDropEnabled: false,
  crosshairColor: [0, 0.8, 0.4, 1],
  crosshairWidth: 0.5,
  fontColor: [1, 1, 1, 1],
  fontMinPx: 14,
  multiplanarPadPixels: 14,
  logLevel: "error",
});
// The two halves of the figures' colour scale.
nv.addColormap("positive", { R: [253, 214, 140], G: [219, 96, 10], B: [199, 77, 35], A: [0, 255, 255], I: [0, 128, 255] });
nv.addColormap("negative", { R: [209, 67, 15], G: [229, 147, 70], B: [240, 195, 140], A: [0, 255, 255], I: [0, 128, 255] });
const KEYS = {
  ArrowLeft: [-1, 0, 0], ArrowRight: [1, 0, 0], ArrowDown: [0, -1, 0], ArrowUp: [0, 1, 0],
  PageDown: [0, 0, -1], PageUp: [0, 0, 1],
};
let active, canDraw;
let queue = Promise.resolve();

// Loading takes a moment, so changes wait for each other.
const inTurn = (change) => (queue = queue.then(change).catch(reportError));
const load = (base64, more) => niivue.NVImage.loadFromBase64({ base64, name: "image.nii.gz", ...more });
const valueAt = (image, mm) => image.getValue(...image.mm2vox(mm));

class Viewer {
  constructor(element) {
    this.element = element;
    this.data = JSON.parse(element.querySelector("script").textContent);
    this.select = element.querySelector("select");
    this.only = element.querySelector("[type=checkbox]");
    this.inputs = [...element.querySelectorAll("[type=number]")];
    this.place = element.querySelector(".slices");

    this.select.onchange = () => inTurn(() => this.show());
    this.only.onchange = () => inTurn(() => this.draw());
    for (const input of this.inputs) {
      input.onchange = () => inTurn(() => this.goTo(this.inputs.map((own) => +own.value)));
    }
    this.place.addEventListener("keydown", (event) => this.step(event));
    for (const button of element.closest("section").querySelectorAll("[data-mm]")) {
      button.onclick = () => inTurn(() => this.showPeak(button.dataset));
    }
    inTurn(() => this.show(undefined, !active));
    const inSight = ([seen]) => seen.isIntersecting && inTurn(() => active === this || this.draw());
    new IntersectionObserver(inSight).observe(element);
  }

  async show(mm, draws = true) {
    this.layer = this.data.layers[this.select.selectedIndex];
    this.values = await load(this.layer.values);
    this.significant = this.layer.significant && (await load(this.layer.significant));
    this.only.disabled = !this.significant;
    this.only.checked = this.layer.has_any;
    this.goTo(mm ?? this.layer.peak);
    if (draws) await this.draw();
  }

  async showPeak({ layer, mm }) {
    const number = this.data.layers.findIndex((own) => own.name === layer);
    if (number >= 0) this.select.selectedIndex = number;
    await this.show(JSON.parse(mm));
    this.element.scrollIntoView({ block: "nearest" });
    this.place.focus({ preventScroll: true });
  }

  async draw() {
    this.place.append(stage);
    canDraw ??= await nv.attachToCanvas(canvas).then(() => true, () => false);
    canvas.tabIndex = -1;
    active = this;
    if (!canDraw) {
      stage.textContent = "This browser has no WebGL 2, so it cannot draw the slices. Places and values still work.";
      return;
    }
    const { chance, top } = this.layer;
    const colours = chance === null
      ? { colormap: "positive", colormapNegative: "negative", cal_min: top * 1e-4, cal_max: top }
      : { colormap: "viridis", cal_min: chance + 1e-4, cal_max: Math.max(top, chance + 0.01) };
    const overlay = await load(this.layer.values, { ...colours, opacity: 0.85 });
    Object.assign(overlay, colours);
    if (this.only.checked) this.significant.img.forEach((is, voxel) => is || (overlay.img[voxel] = 0));
    const anatomy = await load(this.data.anatomy ?? template, { cal_min: 0, cal_max: 255 });
    anatomy.colorbarVisible = false;
    for (const volume of [...nv.volumes].reverse()) nv.removeVolume(volume);
    nv.onLocationChange = () => {};
    nv.addVolume(anatomy);
    nv.addVolume(overlay);
    this.goTo(this.mm);
    nv.onLocationChange = ({ mm }) => this.goTo([...mm].slice(0, 3));
  }

  step(event) {
    if (!KEYS[event.key]) return;
    event.preventDefault();
    const sizes = this.layer.affine.slice(0, 3).map((row) => Math.max(...row.slice(0, 3).map(Math.abs)));
    this.goTo(this.mm.map((value, axis) => value + KEYS[event.key][axis] * sizes[axis]));
  }

  // Go to the centre of the image's nearest voxel.
  goTo(mm) {
    const voxel = [...this.values.mm2vox(mm)];
    const isInside = voxel.every((index, axis) => index >= 0 && index < this.values.dimsRAS[axis + 1]);
    this.mm = [...this.values.vox2mm(voxel, this.values.matRAS)].slice(0, 3).map((value) => +value.toFixed(1));
    this.inputs.forEach((input, axis) => (input.value = this.mm[axis]));
    const value = isInside ? valueAt(this.values, mm) : 0;
    const verdict = this.significant ? (valueAt(this.significant, mm) ? ", significant" : ", not significant") : "";
    this.element.querySelector("output").textContent =
      `${this.mm.join(", ")} mm: ${value ? +value.toPrecision(3) + verdict : "no value"}`;
    if (active === this && canDraw && nv.volumes.length) {
      nv.scene.crosshairPos = nv.mm2frac(this.mm);
      nv.drawScene();
    }
  }
}

document.querySelectorAll(".viewer").forEach((element) => new Viewer(element));
