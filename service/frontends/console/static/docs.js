// Starts Swagger UI.
import { isDark } from "./app/theme.js";

document.documentElement.classList.toggle("dark-mode", isDark());
// Without `validatorUrl: null`, it may send the schema's address to an online validator.
SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger-ui",
  deepLinking: true,
  validatorUrl: null,
});
