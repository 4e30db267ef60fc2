package dashboard

import _ "embed"

// The script and style are not inline, so that the page also works where the
// site replaces its policy with "default-src 'self'".
var (
	//go:embed page.html
	page string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

// policy keeps the page to its own origin. Trusted Types leave the script no way
// to turn text into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
