// Package console is the web console. It is one page with everything inside, so that it works under any path prefix
// and costs one invocation.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"io/fs"
	"net/http"
	"sync"
)

//go:embed web
var web embed.FS

// joined concatenates the files that match, in the order of their names. It also returns their hash, for the
// Content-Security-Policy. The scripts share one scope, and start on DOMContentLoaded.
func joined(pattern string) (content []byte, policy string) {
	names, _ := fs.Glob(web, pattern)
	for _, name := range names {
		file, _ := web.ReadFile(name)
		content = append(content, file...)
	}
	// A browser hashes what it has parsed, which has no carriage returns.
	content = bytes.ReplaceAll(content, []byte("\r"), nil)
	hash := sha256.Sum256(content)
	return content, "'sha256-" + base64.StdEncoding.EncodeToString(hash[:]) + "'"
}

var page = sync.OnceValues(func() (html []byte, policy string) {
	html, _ = joined("web/index.html")
	style, styleHash := joined("web/*.css")
	script, scriptHash := joined("web/*.js")
	html = bytes.Replace(html, []byte("</style>"), append(style, "</style>"...), 1)
	html = bytes.Replace(html, []byte("</script>"), append(script, "</script>"...), 1)
	return html, "default-src 'none'; script-src " + scriptHash + "; style-src " + styleHash + "; " +
		"connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
		"require-trusted-types-for 'script'; trusted-types 'none'"
})

// Handler serves the page.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		html, policy := page()
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("Referrer-Policy", "no-referrer")
		_, _ = w.Write(html)
	})
}
