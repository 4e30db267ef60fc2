package e2e

import "testing"

func TestNamedZones(t *testing.T) {
	t.Parallel()
	config := func(clashing string) string {
		return "{\nrate_limit {\nzone api {header.K} 3r/h\n}\n}\n" +
			namedSite("a", "rate_limit /shared 3r/h name shared\nrate_limit /clash 2r/h name clash\nrate_limit /api api") +
			namedSite("b", "rate_limit /shared 3r/h name shared\nrate_limit /clash "+clashing+" name clash\nrate_limit /api api")
	}
	s := start(t, config("4r/h"))
	a, b := s.client().on("a").with("K", "k"), s.client().on("b").with("K", "k")
	for _, path := range []string{"/shared", "/api"} {
		a.expect(path, 200, 200)
		b.expectAdmitted(path, 1)
	}
	s.client().on("b").with("K", "other").expect("/api", 200) // so shorthands work in the global options
	a.expectAdmitted("/clash", 2)
	b.expectAdmitted("/clash", 4)
	s.awaitLog("different limits")
	s.expectWarning("clash", "give them names of their own")
	s.expectWarning("shared", "")

	s.reload(config("5r/h"))
	a.expect("/clash", 429)
	b.expectAdmitted("/clash", 1)
}

func TestUnnamedZones(t *testing.T) {
	t.Parallel()
	config := func(above, limit string) string {
		line := "rate_limit " + limit + "\n"
		return "(limit) {\n" + line + "}\n&(named) {\n" + line + "}\n" +
			namedSite("a", above+"import limit") + namedSite("b", "import limit") +
			"http://ports.test:{$PORT}, http://ports.test:{$PORT2}, http://alias.test:{$PORT} {\n" + above + line + "respond ok\n}\n" +
			namedSite("lines", above+"rate_limit /x "+limit+"\nrate_limit /y "+limit+"\nrate_limit /z* {query.k} "+limit) +
			namedSite("blocks", above+"handle /x {\nimport limit\n}\nhandle /y {\nimport limit\n}\nhandle {\nimport limit\n}") +
			namedSite("matches", above+"rate_limit "+limit+" {\nmatch path /x\n}\nrate_limit "+limit+" {\nmatch path /y\n}") +
			namedSite("twins", above+"rate_limit 1000r/h\n"+line) +
			namedSite("c", above+"invoke named") + namedSite("d", "invoke named")
	}
	s := start(t, config("", "9r/h"))
	c, otherPort := s.client(), s.client()
	otherPort.base = "http://127.0.0.1:" + s.port2

	// Each zone is used a different number of times, so that no two can swap.
	zones := []struct {
		path    string
		clients []client
	}{
		{"/", []client{c.on("a")}},
		{"/", []client{c.on("b")}},
		{"/", []client{c.on("ports"), otherPort.on("ports"), c.on("alias")}},
		{"/", []client{c.on("c"), c.on("d")}},
		{"/x", []client{c.on("lines")}},
		{"/y", []client{c.on("lines")}},
		{"/z?k=1", []client{c.on("lines")}},
		{"/x", []client{c.on("blocks")}},
		{"/y", []client{c.on("blocks")}},
		{"/z", []client{c.on("blocks")}},
		{"/x", []client{c.on("matches")}},
		{"/y", []client{c.on("matches")}},
		{"/", []client{c.on("twins")}},
	}
	used := func(i int) int { return i%8 + 1 }
	for i, z := range zones {
		for n := range used(i) {
			z.clients[n%len(z.clients)].expect(z.path, 200)
		}
	}
	for name, allowed := range map[string]int{"a.test:" + s.port: 1, "lines.test:" + s.port + " /y": 6} {
		if z := s.zone(name); z.Allowed != allowed {
			t.Errorf("%+v, want %d allowed", z, allowed)
		}
	}

	added := "rate_limit /added 1r/h\nrate_limit 999r/h key global\nrate_limit 1r/h {\nmatch path /added\n}\nhandle /added {\nrate_limit 1r/h\n}\n"
	for _, limit := range []string{"9r/h", "10r/h"} {
		s.reload(namedSite("added", "rate_limit 1r/h") + config(added, limit))
	}
	for i, z := range zones {
		z.clients[len(z.clients)-1].expectAdmitted(z.path, 10-used(i))
	}
	if lines := s.logs("different limits"); len(lines) > 0 {
		t.Errorf("unnamed zones clashed: %s", lines[0]["zone"])
	}
}
