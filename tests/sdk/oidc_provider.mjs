// A real OpenID Connect provider on loopback: oidc_provider.mjs ISSUER_URL DASHBOARD_URL. Any name may sign in.
import console from "node:console";
import { createServer } from "node:http";
import { argv } from "node:process";
import { URL } from "node:url";

import Provider from "oidc-provider";

const [issuer, dashboard] = argv.slice(2);
const GROUPS = { ada: ["staff", "finance"] };

const provider = new Provider(issuer, {
  clients: [
    { client_id: "dashboard", client_secret: "a+secret/with:marks", redirect_uris: [`${dashboard}/sso/callback`] },
    { client_id: "nightly", client_secret: "hush", grant_types: ["client_credentials"], response_types: [] },
  ],
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, groups: GROUPS[sub] ?? ["staff"] }) }),
  pkce: { required: () => true },
  features: {
    // Its own sign-in page fetches a font from elsewhere.
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      defaultResource: (_, client) => (client.clientId === "nightly" ? "urn:spendgate" : undefined),
      getResourceServerInfo: () => ({ scope: "", audience: "spendgate", accessTokenFormat: "jwt" }),
    },
  },
});

async function interact(request, response) {
  const accountId = new URL(request.url, issuer).searchParams.get("name");
  if (!accountId) {
    response.setHeader("content-type", "text/html");
    return response.end('<form><label>Name <input name="name"></label><button>Continue</button></form>');
  }
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const serve = provider.callback();
createServer((request, response) => (request.url.startsWith("/interaction/") ? interact : serve)(request, response))
  .listen(new URL(issuer).port, "127.0.0.1", () => console.log("listening"));
