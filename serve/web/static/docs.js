// The entry point of the page at /docs.

SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger-ui",
  tryItOutEnabled: true,
  validatorUrl: null, // the default sends the specification's URL to an external service
});
