<?xml version="1.0" encoding="UTF-8"?>
<!-- The markers of poise's TRC files on OpenSim's Rajagopal models. Limb markers are joint centers. -->
<OpenSimDocument Version="40000">
  <MarkerSet name="poise">
    <objects>
      <Marker name="MidHip"><socket_parent_frame>/bodyset/pelvis</socket_parent_frame><location>-0.056 -0.078 0</location></Marker>
      <Marker name="Spine"><socket_parent_frame>/bodyset/pelvis</socket_parent_frame><location>-0.077 0.195 0</location></Marker>
      <Marker name="Thorax"><socket_parent_frame>/bodyset/torso</socket_parent_frame><location>0.003 0.372 0</location></Marker>
      <Marker name="RHJC"><socket_parent_frame>/bodyset/femur_r</socket_parent_frame><location>0 0 0</location></Marker>
      <Marker name="RKJC"><socket_parent_frame>/bodyset/tibia_r</socket_parent_frame><location>0 0 0</location></Marker>
      <Marker name="RAJC"><socket_parent_frame>/bodyset/talus_r</socket_parent_frame><location>0 0 0</location></Marker>
      <Marker name="RSJC"><socket_parent_frame>/bodyset/humerus_r</socket_parent_frame><location>0 0 0</location></Marker>
      <Marker name="REJC"><socket_parent_frame>/bodyset/ulna_r</socket_parent_frame><location>0 0 0</location></Marker>
      <Marker name="RWJC"><socket_parent_frame>/bodyset/hand_r</socket_parent_frame><location>0 0 0</location></Marker>
      <Marker name="RTOE"><socket_parent_frame>/bodyset/calcn_r</socket_parent_frame><location>0.21 0.005 -0.02</location></Marker>
      <Marker name="RMT5"><socket_parent_frame>/bodyset/calcn_r</socket_parent_frame><location>0.17 0.005 0.045</location></Marker>
      <Marker name="RCAL"><socket_parent_frame>/bodyset/calcn_r</socket_parent_frame><location>-0.015 0.015 0</location></Marker>
      <Marker name="LHJC"><socket_parent_frame>/bodyset/femur_l</socket_parent_frame><location>0 0 0</location></Marker>
      <Marker name="LKJC"><socket_parent_frame>/bodyset/tibia_l</socket_parent_frame><location>0 0 0</location></Marker>
      <Marker name="LAJC"><socket_parent_frame>/bodyset/talus_l</socket_parent_frame><location>0 0 0</location></Marker>
      <Marker name="LSJC"><socket_parent_frame>/bodyset/humerus_l</socket_parent_frame><location>0 0 0</location></Marker>
      <Marker name="LEJC"><socket_parent_frame>/bodyset/ulna_l</socket_parent_frame><location>0 0 0</location></Marker>
      <Marker name="LWJC"><socket_parent_frame>/bodyset/hand_l</socket_parent_frame><location>0 0 0</location></Marker>
      <Marker name="LTOE"><socket_parent_frame>/bodyset/calcn_l</socket_parent_frame><location>0.21 0.005 0.02</location></Marker>
      <Marker name="LMT5"><socket_parent_frame>/bodyset/calcn_l</socket_parent_frame><location>0.17 0.005 -0.045</location></Marker>
      <Marker name="LCAL"><socket_parent_frame>/bodyset/calcn_l</socket_parent_frame><location>-0.015 0.015 0</location></Marker>
    </objects>
  </MarkerSet>
</OpenSimDocument>
