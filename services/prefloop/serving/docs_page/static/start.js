// Only the browser knows under which prefix a proxy serves this page, so it names the server for "Try it out".

const server = location.origin + location.pathname.replace(/\/docs$/, "");
const domNode = document.getElementById("reference");

fetch(`${server}/openapi.json`, { signal: AbortSignal.timeout(60_000) })
  .then((response) => (response.ok ? response.json() : Promise.reject(new Error(`status ${response.status}`))))
  .then((spec) => {
    document.title = `${spec.info.title} · API reference`;
    SwaggerUIBundle({ domNode, spec: { ...spec, servers: [{ url: server }] }, deepLinking: true, validatorUrl: null });
  })
  .catch((error) => (domNode.textContent = `The reference could not be loaded (${error.message}). Reload the page.`));
