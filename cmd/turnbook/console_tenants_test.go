//go:build peers

package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func (d desk) chooseTenant(name string) {
	d.Helper()
	d.choose("[aria-label=Tenant]", name)
}

func (d desk) choose(selector, name string) {
	d.Helper()
	d.check(fmt.Sprintf(`(() => {
		const picker = document.querySelector(%q), name = %q;
		if (![...picker?.options ?? []].some((option) => option.value === name)) return false;
		picker.value = name;
		return picker.dispatchEvent(new Event("change"));
	})()`, selector, name))
}

func TestPeerBrowserShowsOnlyTheDataOfTheTenantThatItNames(t *testing.T) {
	d := newDesk(t)
	for _, tenant := range []string{"default", "acme", "globex"} {
		d.ask("support", "of-"+tenant, "5", "Turnbook-Tenant", tenant)
	}
	d.open("key", "#/approvals")
	d.sees("of-default")
	// The page gets the answer about acme when the test says so, even if it has stopped waiting for it.
	d.evaluate(`{
		const send = fetch;
		window.fetch = async (url, options) => {
			if (!url.endsWith("/caller") || options.headers["Turnbook-Tenant"] !== "acme") return send(url, options);
			const body = await (await send(url, { headers: options.headers })).text();
			await new Promise((done) => (window.release = done));
			return { ok: true, text: async () => body };
		};
		true
	}`)

	d.chooseTenant("acme")
	d.check(`"release" in window`)
	assert.NotContains(t, d.evaluate("document.body.innerText"), "of-default")
	d.chooseTenant("globex")
	d.sees("of-globex")
	d.evaluate("release()")
	d.sees("of-globex")
	assert.Equal(t, "globex", d.evaluate(`document.querySelector("[aria-label=Tenant]").value`))
}

func TestPeerBrowserStaysSignedInWhenAnEarlierKeyIsRefusedLate(t *testing.T) {
	d := newDesk(t)
	d.ask("support", "one", "5")
	d.open("key", "#/approvals")
	d.hasButtons("Allow", 1)
	release := make(chan struct{})
	d.intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if !strings.HasSuffix(r.URL.Path, "/approval") {
			server.ServeHTTP(w, r)
			return
		}
		select {
		case <-release:
		case <-t.Context().Done():
		}
		http.Error(w, "revoked", http.StatusUnauthorized)
	})
	var key struct{ Key string }
	d.call("POST", "/v1/keys", `{"scopes": ["read"]}`, &key)

	d.evaluate(`window.allow = buttons("Allow")[0]; true`)
	d.press("Allow")
	d.press("Sign out")
	d.signIn(key.Key)
	d.sees("Sign out")
	close(release)
	d.check("!allow.ariaDisabled")
	assert.Contains(t, d.evaluate("document.body.innerText"), "Sign out")
}
