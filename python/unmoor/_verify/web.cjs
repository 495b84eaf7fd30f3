// Runs ONNX files in onnxruntime-web for runtimes.py. Each line of input is a job, and gets one line in answer.

const fs = require("node:fs");
const path = require("node:path");
const readline = require("node:readline");
const ort = require("onnxruntime-web");

const ARRAYS = {
  bool: Uint8Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

function readTensor({ type, dims, texts, file }) {
  const elements = texts ?? new ARRAYS[type](new Uint8Array(fs.readFileSync(file)).buffer);
  return new ort.Tensor(type, elements, dims);
}

function writeTensor({ type, dims, data }, file) {
  if (type === "string") {
    return { dims, texts: data };
  }
  fs.writeFileSync(file, data);
  return { type, dims, file };
}

async function run(job) {
  const options = { logSeverityLevel: 4 };
  const weights = `${job.model}.data`;
  if (fs.existsSync(weights)) {
    options.externalData = [{ path: path.basename(weights), data: fs.readFileSync(weights) }];
  }
  const session = await ort.InferenceSession.create(fs.readFileSync(job.model), options);
  try {
    const inputs = Object.entries(job.inputs).map(([name, tensor]) => [name, readTensor(tensor)]);
    const results = await session.run(Object.fromEntries(inputs));
    return job.outputs.map((name, position) => writeTensor(results[name], path.join(job.folder, `out${position}`)));
  } finally {
    await session.release();
  }
}

async function main() {
  ort.env.wasm.numThreads = 1;
  console.log("{}");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const answer = await run(JSON.parse(line)).then(
      (outputs) => ({ outputs }),
      (error) => ({ error: String(error) }),
    );
    console.log(JSON.stringify(answer));
  }
}

main();
