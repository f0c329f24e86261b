// An identity provider on loopback: oidc_provider.js ISSUER REDIRECT_URI ACCOUNTS_FILE.
// It makes a new signing key at each start, and reads the accounts afresh at each request.
import { generateKeyPairSync, randomUUID, sign } from "node:crypto";
import { readFileSync } from "node:fs";
import Provider from "oidc-provider";

const [issuer, redirect, file] = process.argv.slice(2);
const accounts = () => JSON.parse(readFileSync(file, "utf8"));
const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const key = newKey();

const provider = new Provider(issuer, {
  clients: [
    { client_id: "remit", client_secret: "the client's secret", redirect_uris: [redirect] },
  ],
  jwks: { keys: [{ ...key.export({ format: "jwk" }), kid: randomUUID() }] },
  cookies: { keys: [randomUUID()] },
  pkce: { required: () => true },
  claims: {
    email: ["email", "email_verified"],
    profile: ["preferred_username"],
    groups: ["groups"],
  },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ ...accounts()[sub], sub }) }),
});

// The sign-in page takes any account's name, and no password. No name is a refusal.
provider.use(async (ctx, next) => {
  if (!ctx.path.startsWith("/interaction/")) return next();
  const { params } = await provider.interactionDetails(ctx.req, ctx.res);
  const accountId = ctx.query.account;
  if (accountId === undefined) {
    ctx.body = `<!doctype html><link rel="icon" href="data:,">
      <form><label>Account <input name="account"></label><button>Continue</button></form>`;
    return;
  }
  let result = { error: "access_denied", error_description: "<b>Cancelled</b>" };
  if (accountId) {
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    result = { login: { accountId }, consent: { grantId: await grant.save() } };
  }
  ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, result));
});

// An account may ask for an ID token with other claims, or signed by a key that is not published.
provider.use(async (ctx, next) => {
  await next();
  if (!ctx.body?.id_token) return;
  const [header, payload] = ctx.body.id_token.split(".");
  const claims = JSON.parse(Buffer.from(payload, "base64url"));
  const { id_token: changes, unpublished_key } = accounts()[claims.sub];
  if (!changes && !unpublished_key) return;
  const changed = Buffer.from(JSON.stringify({ ...claims, ...changes })).toString("base64url");
  const signed = `${header}.${changed}`;
  const signature = sign("sha256", Buffer.from(signed), unpublished_key ? newKey() : key);
  ctx.body.id_token = `${signed}.${signature.toString("base64url")}`;
});

provider.listen(Number(new URL(issuer).port), "127.0.0.1");
