// A dashboard as Grafana's own packages describe it, with the options of each kind of panel.
import type { Dataquery } from "@grafana/grafana-foundation-sdk/prometheus";
import type { Dashboard, FieldConfig, GraphFieldConfig, Panel } from "@grafana/schema";
import type { Options as Stat } from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type { Options as TimeSeries } from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

// JSON has the values of enums, and no methods.
type Json<T> = T extends string
  ? `${T}`
  : T extends unknown[]
    ? Json<T[number]>[]
    : T extends object
      ? { [Key in keyof T as T[Key] extends () => void ? never : Key]: Json<T[Key]> }
      : T;

type PanelOf<Type, Options, Custom> = Omit<Panel, "type" | "options" | "targets" | "fieldConfig"> & {
  type: Type;
  options: Options;
  targets: Dataquery[];
  fieldConfig: { defaults: Omit<FieldConfig, "custom"> & { custom?: Custom }; overrides: never[] };
};

export type DashboardJson = Json<
  Omit<Dashboard, "panels"> & {
    panels: (PanelOf<"stat", Stat, never> | PanelOf<"timeseries", TimeSeries, GraphFieldConfig>)[];
  }
>;
