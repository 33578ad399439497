// Prints the signed input of a job's workflow: node sign-job.mjs KEY_FILE WORKFLOW_ID SPEC
// The key is the shared one or a person's. A TypeScript client passes the same object to `workflow.start`.
import { createHmac, createPrivateKey, createPublicKey, sign } from "node:crypto";
import { readFileSync } from "node:fs";

// In PKCS #8, an Ed25519 key is these bytes and then its seed.
const ED25519_PREFIX = Buffer.from("302e020100300506032b657004220420", "hex");
const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");

export function signedInput(keyFile, pool, id, spec) {
  const text = readFileSync(keyFile, "utf8").trim();
  const file = text.startsWith("{") ? JSON.parse(text) : {};
  const payload = encode({ pool, id, spec });
  if (file.account) {
    const der = Buffer.concat([ED25519_PREFIX, Buffer.from(file.privateKey, "base64url")]);
    const key = createPrivateKey({ key: der, format: "der", type: "pkcs8" });
    const kid = `${file.account}:${createPublicKey(key).export({ format: "jwk" }).x}`;
    const signed = `${encode({ alg: "EdDSA", kid })}.${payload}`;
    return { pool, spec, signature: `${signed}.${sign(null, Buffer.from(signed), key).toString("base64url")}` };
  }
  const key = file.sharedKey ? Buffer.from(file.sharedKey, "base64url") : text;
  const signed = `${encode({ alg: "HS256" })}.${payload}`;
  return { pool, spec, signature: `${signed}.${createHmac("sha256", key).update(signed).digest("base64url")}` };
}

const [keyFile, id, spec] = process.argv.slice(2);
console.log(JSON.stringify(signedInput(keyFile, process.env.MULLIGAN_POOL || "default", id, JSON.parse(spec))));
