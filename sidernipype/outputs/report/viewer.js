// Three linked slices for each .viewer; its data lie in the JSON script inside it.
async function pixels(uri) {
  const image = new Image();
  image.src = uri;
  await image.decode();
  const canvas = Object.assign(document.createElement("canvas"), { width: image.width, height: image.height });
  const context = canvas.getContext("2d");
  context.drawImage(image, 0, 0);
  return context.getImageData(0, 0, image.width, image.height).data;
}

async function startViewer(root) {
  const { shape, origin, step, anatomy, layers } = JSON.parse(root.querySelector("script").textContent);
  const [select, slider, readout] = ["select", "input", "output"].map((tag) => root.querySelector(tag));
  const canvases = [...root.querySelectorAll("canvas")];
  const planes = [[1, 2], [0, 2], [0, 1]]; // the axes that run across and up each canvas
  const [grey, ...sheets] = await Promise.all([anatomy, ...layers.map((l) => l.sheet)].map(pixels));
  const offset = ([x, y, z]) => 4 * (x + shape[0] * (y + shape[1] * z));
  const level = (voxel) => (sheets[select.selectedIndex][offset(voxel)] - 128) / 127;
  let cursor;

  function colour(voxel, onCross) {
    const value = level(voxel), size = Math.abs(value), shade = grey[offset(voxel)];
    if (size > 0 && size >= slider.valueAsNumber)
      return value > 0 ? [230, 20 + 200 * size ** 3, 30] : [40, 100 + 130 * size ** 3, 240];
    return onCross ? [shade / 2, 90 + shade / 2, shade / 2] : [shade, shade, shade];
  }

  function draw() {
    planes.forEach(([across, up], i) => {
      const [width, height] = [shape[across], shape[up]];
      const image = new ImageData(width, height), voxel = [...cursor];
      for (let row = 0; row < height; row++)
        for (let column = 0; column < width; column++) {
          [voxel[across], voxel[up]] = [column, height - 1 - row];
          const onCross = voxel[across] === cursor[across] || voxel[up] === cursor[up];
          image.data.set([...colour(voxel, onCross), 255], 4 * (column + width * row));
        }
      Object.assign(canvases[i], { width, height }).getContext("2d").putImageData(image, 0, 0);
      canvases[i].style.flex = `${width / height} 1 0`;
    });
    const [x, y, z] = cursor.map((v, axis) => Math.round(origin[axis] + step * v));
    const value = level(cursor) * layers[select.selectedIndex].limit;
    readout.textContent = `x = ${x}, y = ${y}, z = ${z} mm: ${value.toPrecision(2)}`;
  }

  planes.forEach(([across, up], i) => {
    const place = (axis, value) => (cursor[axis] = Math.max(0, Math.min(shape[axis] - 1, Math.floor(value))));
    canvases[i].onpointerdown = canvases[i].onpointermove = (event) => {
      if (!event.buttons) return;
      place(across, (event.offsetX / canvases[i].clientWidth) * shape[across]);
      place(up, (1 - event.offsetY / canvases[i].clientHeight) * shape[up]);
      draw();
    };
    canvases[i].onkeydown = (event) => {
      const moves = { ArrowLeft: [across, -1], ArrowRight: [across, 1], ArrowDown: [up, -1], ArrowUp: [up, 1] };
      if (!(event.key in moves)) return;
      const [axis, change] = moves[event.key];
      place(axis, cursor[axis] + change);
      event.preventDefault();
      draw();
    };
  });
  slider.oninput = draw;
  select.onchange = () => {
    const layer = layers[select.selectedIndex];
    [cursor, slider.value] = [[...layer.peak], layer.cut];
    draw();
  };
  select.onchange();
}

document.querySelectorAll(".viewer").forEach(startViewer);
