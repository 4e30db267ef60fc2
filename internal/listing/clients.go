package listing

import (
	"context"

	"github.com/caddyratelimit/caddy-ratelimit/internal/account"
	"github.com/caddyratelimit/caddy-ratelimit/internal/load"
	"github.com/caddyratelimit/caddy-ratelimit/internal/overload"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A capacity zone counts nothing by key. Its rows come from the sample of its last
// minute instead.

func clientRow(z *zone.Zone, c load.Client) Row {
	row := Row{
		Zone: z.Name, KeyName: z.NameKey(c.Key, c.Label), Refused: c.Refused, Used: c.Served, Unit: z.Unit(), Load: &c.Figures,
		Status: ratelimit.Status{Key: c.Key, Label: c.Label, Refusals: c.Refused},
	}
	if own, ok := z.OwnLimit(c.Key); ok {
		row.Override, row.Unlimited = own.Override.ID, own.Limit == nil
	}
	return overrule(z, row)
}

func inspectClient(ctx context.Context, z *zone.Zone, key ratelimit.Key) Row {
	row := sampledRow(z, key)
	if z.Accounts != nil {
		terms, _ := z.Store.Terms(ctx, z.Counts, key) // they are on this node
		row.LimitFrom = account.ValuesIn(terms).Limit
	}
	return row
}

func sampledRow(z *zone.Zone, key ratelimit.Key) Row {
	for _, c := range overload.Clients(z) {
		if c.Key == key {
			return clientRow(z, c)
		}
	}
	row := clientRow(z, load.Client{Key: key})
	row.Unknown = true
	return row
}
